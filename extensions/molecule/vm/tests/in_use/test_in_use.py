"""The deployed guest. Emulation makes each play cost minutes, so some tests put several changes into one."""

import re
from collections import Counter

import openai
import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from lab import vm
from lab.benches import SERVED
from support import traffic, upgrades
from support.local import wait_until

GATEWAYS = ("gateway", "gateway-reader", "fleet-gateway", "fleet-gateway-reader")
UNIT_FILE = "/etc/systemd/system/cpuserve-gateway.service"
PAGE = 4096
IMAGE = {"vllm_install_source": "image"}


def assert_serving(guest):
    for port in (guest.port, guest.fleet_port):
        for padding in ("", "x" * 100_000):
            assert traffic.ask(guest.client(port), SERVED, extra_body={"padding": padding}).startswith("numa:")
    status, usage = Endpoint(f"http://127.0.0.1:{guest.metrics_port}").request("/metrics/usage", timeout=60)
    assert (status, usage.count("cpuserve_memory_bytes{")) == (200, 2)
    assert [guest.domains(gateway) for gateway in GATEWAYS] == [{"haproxy_t"}] * len(GATEWAYS)
    assert guest.run("getenforce") == "Enforcing"


def assert_each_replica_has_its_own_node(guest):
    nodes = []
    for instance in guest.instances("numa"):
        worker = guest.worker("numa", f"cpuserve-vllm-{instance['name']}.service")
        cpu = guest.run(f"awk '/Cpus_allowed_list/ {{print $2}}' /proc/{worker}/status")
        node = guest.run(f"basename /sys/devices/system/cpu/cpu{cpu}/node*").removeprefix("node")
        private = [line for line in guest.run(f"cat /proc/{worker}/numa_maps").splitlines() if "file=" not in line]
        pages = Counter()
        for found, count in re.findall(r" N(\d)=(\d+)", "\n".join(private)):
            pages[found] += int(count)
        assert {line.split()[1] for line in private} == {f"bind:{node}"}
        assert list(pages) == [node]
        assert pages[node] * PAGE >= instance["kv_cache_bytes"]
        nodes.append(node)
    assert sorted(nodes) == ["0", "1"]


def test_requests_pass_the_firewall_and_confined_gateways(guest):
    assert_serving(guest)
    assert guest.open_ports() == guest.open_ports("--permanent") == set(guest.machine.forwarded)
    assert guest.denials() == []


def test_the_firewall_is_really_in_the_way(guest):
    guest.run(f"firewall-cmd --remove-port={guest.port}/tcp")
    try:
        with pytest.raises(openai.APIConnectionError):
            traffic.ask(guest.client(guest.port).with_options(timeout=5), SERVED)
    finally:
        guest.run(f"firewall-cmd --add-port={guest.port}/tcp")


def test_each_replica_has_its_memory_on_its_own_node(guest):
    assert_each_replica_has_its_own_node(guest)


def test_the_fleet_gateway_follows_a_short_name_to_its_new_address(guest):
    assert " 127.0.0.2 " in guest.ask_haproxy("gate", "show servers state", "fleet-gateway")
    guest.run("sed -i s/127.0.0.2/127.0.0.3/ /etc/dnsmasq.d/record.conf && systemctl restart dnsmasq")
    wait_until(lambda: " 127.0.0.3 " in guest.ask_haproxy("gate", "show servers state", "fleet-gateway"), 120)
    assert f" {vm.DNS_NAME}.{vm.SEARCH_DOMAIN}:" in guest.run("cat /etc/cpuserve/fleet-gateway/haproxy.cfg")
    assert traffic.ask(guest.client(guest.fleet_port), SERVED)


def test_needrestart_sees_replaced_libraries_and_restarts_nothing_of_ours(guest):
    units = (*GATEWAYS, "vllm-default-0", "vllm-default-1")
    before = [guest.show(unit, "InvocationID") for unit in units]
    for library in ("liblua5.4.so.0", "libnuma.so.1"):
        guest.run(f'file=$(realpath /usr/lib/*/{library}) && cp -a "$file" /usr/lib/new && mv /usr/lib/new "$file"')
    output = guest.run("needrestart -l -r a -c /etc/needrestart/needrestart.conf 2>&1")
    deferred = output.partition("Service restarts being deferred")[2]
    assert all(f"cpuserve-{unit}.service" in deferred for unit in units), output
    assert [guest.show(unit, "InvocationID") for unit in units] == before


def test_a_deploy_reloads_for_new_libraries_opens_ufw_and_renews_the_sandbox_under_load(guest):
    """The host's gateway runs with an older unit; the fleet's in init_t, as under Red Hat's policy without ours."""

    def hides_homes():
        return not guest.run(f"ls /proc/{guest.show('gateway', 'MainPID')}/root/home")

    guest.run(f"sed -i /^ProtectHome/d {UNIT_FILE} && systemctl daemon-reload && systemctl restart cpuserve-gateway")
    assert (hides_homes(), guest.denials()) == (False, [])
    guest.run('file=$(realpath /usr/lib/*/liblua5.4.so.0) && cp -a "$file" /usr/lib/new && mv /usr/lib/new "$file"')
    drop_in = "/etc/systemd/system/cpuserve-fleet-gateway.service.d"
    guest.run(f"mkdir {drop_in} && echo %s > {drop_in}/a.conf", "[Service]\nSELinuxContext=system_u:system_r:init_t:s0")
    guest.run("setsebool allow_execmem on && systemctl daemon-reload && systemctl stop cpuserve-fleet-gateway")
    guest.run("systemctl start cpuserve-fleet-gateway")
    guest.run(f"setsebool allow_execmem off && rm -r {drop_in} && systemctl daemon-reload")
    assert "init_t" in guest.domains("fleet-gateway")
    guest.run(f"ufw allow 22/tcp && ufw allow {guest.port}/tcp && ufw --force enable")
    engines = guest.starts("numa")

    with traffic.steady_load(guest.client(guest.port), SERVED, 1, tokens=40) as (answers, failures):
        guest.play("deploy")
    assert answers
    assert not failures
    assert (hides_homes(), guest.starts("numa")) == (True, engines)
    assert "liblua" not in guest.run(f"grep deleted /proc/{guest.show('gateway', 'MainPID')}/maps || true")
    assert guest.ufw_ports() == {22, *guest.machine.forwarded}
    assert_serving(guest)
    # Only the start in the wrong domain was denied anything, and later tests should not see that.
    assert [line for line in guest.denials() if not re.search(r"tcontext=\w+:\w+:init_", line)] == []
    guest.run("truncate --size=0 /var/log/audit/audit.log")


def assert_memory_max_stops_a_runaway(guest, **variables):
    instance = guest.instances("numa")[0]
    limit = instance["memory_limit_bytes"]
    assert guest.run("cat /sys/fs/cgroup/system.slice/cpuserve-vllm-default-0.service/memory.max") == str(limit)
    runaway = {"STANDIN_CACHE_COPIES": str(limit // instance["kv_cache_bytes"] + 1)}
    guest.fail("out of memory.*last good configuration is back", "deploy", vllm_extra_env=runaway, **variables)
    kills = re.findall(r"oom-kill:constraint=(\w+).*task_memcg=(\S+?),", guest.run("dmesg --read-clear"))
    assert set(kills) == {("CONSTRAINT_MEMCG", "/system.slice/cpuserve-vllm-default-0.service")}
    assert_serving(guest)


def assert_it_serves_again_after_a_reboot(guest):
    guest.machine.reboot()
    wait_until(lambda: Endpoint(f"http://127.0.0.1:{guest.fleet_port}").request("/health")[0] == 200, 300)
    wait_until(lambda: [guest.rotation("numa")[f"default-{number}"] for number in (0, 1)] == ["UP", "UP"], 300)
    assert_serving(guest)
    assert_each_replica_has_its_own_node(guest)
    assert guest.denials() == []


def test_memory_max_stops_a_runaway_and_the_deploy_goes_back(guest):
    assert_memory_max_stops_a_runaway(guest)


def test_maintain_upgrades_haproxy_and_reboots_for_a_new_kernel(guest):
    upgrades.offer(guest.shell, "haproxy")
    version, boot = upgrades.version(guest.shell, "haproxy"), guest.machine.wait_for_boot()
    # As the kernel's package leaves it. Nothing here sets Debian's flag.
    guest.run("touch /boot/vmlinuz-* && test ! -e /run/reboot-required")
    output = guest.play("maintain").output
    assert "numa: upgrade haproxy; reboot" in output
    assert "No other fleet gateway can take its clients" in " ".join(output.split())
    assert guest.machine.wait_for_boot() != boot
    assert upgrades.version(guest.shell, "haproxy") == f"{version}+1"
    assert_serving(guest)
    assert_each_replica_has_its_own_node(guest)
    assert guest.denials() == []
    assert "numa: nothing is due" in guest.play("maintain", "--check").output


def test_it_serves_again_after_a_reboot(guest):
    assert_it_serves_again_after_a_reboot(guest)


def test_an_image_runs_under_selinux_with_each_replica_on_its_own_node(guest):
    guest.play("deploy", **IMAGE)
    assert guest.run("podman ps --format={{.Names}} | sort").split() == [f"cpuserve-vllm-default-{n}" for n in (0, 1)]
    assert_serving(guest)
    assert_each_replica_has_its_own_node(guest)
    assert guest.denials() == []


def test_memory_max_stops_a_runaway_in_a_container(guest):
    assert_memory_max_stops_a_runaway(guest, **IMAGE)


def test_the_containers_come_back_after_a_reboot(guest):
    assert_it_serves_again_after_a_reboot(guest)
