"""The playbook maintain on two fleet gateways with a floating address and three hosts, under streaming load."""

import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from lab import ROOT
from lab.benches import API_KEY, SERVED, SIDE
from lab.containers import podman
from support import traffic, upgrades
from support.local import running, wait_until
from support.operator import UNIT

GATES, HOSTS = ("yard-gate-12", "yard-gate-13"), ("yard-1", "yard-2", "yard-3")
MACHINES = (*HOSTS, *GATES)
CHECK, PATCH = re.findall(r"^\$ (.*)", (ROOT / "docs/maintenance.md").read_text(), re.M)
# Longer than an address takes to move, so that some are always running while it does.
LONG = {"tokens": 40, "extra_body": {"token_seconds": 0.5}}
LEFT_OVER = "nft list tables; ip -brief address show lo | grep -o ' 10\\S*'; ls /var/lib/cpuserve/*.json || :"


def typed(ops, command):
    done = subprocess.run(
        command.replace("-i inventory", f"-i {ops.inventory}").split(),
        cwd=ops.bench.folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


def boots(ops, names=MACHINES):
    return {name: ops.host(name).check_output("cut -d ' ' -f 22 /proc/1/stat") for name in names}


def rebooted(ops, before):
    return {name for name, boot in boots(ops, before).items() if boot != before[name]}


def assert_whole(ops):
    def states():
        return {state for name in GATES for state in ops.rotation(name, "fleet-gateway").values()}

    wait_until(lambda: states() == {"UP"})
    assert len(ops.holders()) == 1
    for name in MACHINES:
        assert ops.host(name).check_output("sh -c %s", LEFT_OVER) == ""
        assert "disabled" not in ops.host(name).check_output(
            "systemctl list-unit-files --no-legend 'cpuserve-*' | cut -d ' ' -f 2- | awk '{print $1}'"
        )


@contextmanager
def load(ops, url=None, names=(SERVED, SIDE)):
    """Short streams on kept connections, long streams, and requests that are too large to be tried again."""
    api = traffic.client(url or f"https://{ops.bench.floating_address}:8000", API_KEY, ops.ca).with_options(timeout=60)
    large = {"tokens": 2, "extra_body": {"token_seconds": 0.5, "padding": "x" * 100_000}}
    ends = []
    with ExitStack() as stack:
        for name, options in (*((name, traffic.HALF_A_SECOND) for name in names), (SERVED, LONG), (SERVED, large)):
            stack.enter_context(traffic.steady_load(api, name, 1, distinct=True, ends=ends, **options))
        yield
    errors = [end.error for end in ends if end.error]
    print(f" {len(errors)} of {len(ends)} failed ", end="")
    assert (errors, len(ends) > 10) == ([], True)


@contextmanager
def firmware(ops, names=MACHINES):
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(ops.bench.container(name).booting_again())
        yield


@pytest.fixture
def tasks(tmp_path):
    def write(script, name="tasks.yml"):
        (tmp_path / name).write_text(yaml.safe_dump([{"name": "Site's own", "ansible.builtin.shell": script}]))
        return str(tmp_path / name)

    return write


def test_a_mistake_stops_the_run_before_any_machine_is_touched(ops):
    before = ops.starts(*HOSTS)
    ops.fail("yard-1: vllm_maintain_reboot is 'allways'.*mean always", "maintain", vllm_maintain_reboot="allways")
    ops.fail("yard-1: vllm_maintain_tasks is none.yml, but", "maintain", vllm_maintain_tasks="none.yml")
    for name in MACHINES:
        upgrades.offer(ops.host(name), "haproxy")
    ops.host("yard-gate-12").check_output("rm /srv/updates/Packages")
    ops.fail("(?s)yard-gate-12: The package lists could not be refreshed.*--limit '!yard-gate-12'", "maintain")
    assert ops.starts(*HOSTS) == before


def test_the_recipe_upgrades_and_reboots_every_machine_and_fails_no_request(ops):
    for name in MACHINES:
        # The upgrade of dbus asks for a reboot.
        upgrades.offer(ops.host(name), "haproxy", "dbus")
    versions, before = {name: upgrades.version(ops.host(name), "haproxy") for name in MACHINES}, boots(ops)
    with ops.changing_nothing(*MACHINES):
        assert typed(ops, CHECK).count(": upgrade dbus, haproxy") == len(MACHINES)
    (holder,) = ops.holders()
    with load(ops), firmware(ops):
        typed(ops, PATCH)
    assert rebooted(ops, before) == set(MACHINES)
    assert {name: upgrades.version(ops.host(name), "haproxy") for name in MACHINES} == {
        name: f"{version}+1" for name, version in versions.items()
    }
    assert ops.holders() == [name for name in GATES if name != holder]
    assert_whole(ops)


def test_with_nothing_due_nothing_changes(ops):
    before = ops.starts(*HOSTS), ops.holders()
    run = ops.play("maintain")
    assert (set(run.changed.values()), run.output.count("nothing is due")) == ({0}, len(MACHINES))
    assert (ops.starts(*HOSTS), ops.holders()) == before


def test_a_host_that_stays_down_stops_the_run_and_the_next_carries_on(ops, tasks):
    order = {"vllm_maintain_reboot": "always", "vllm_maintain_tasks": tasks("echo run >> /root/runs")}
    # It is the canary of its kind, and so goes second.
    before, lost = boots(ops), ops.bench.container("yard-3")
    with load(ops), firmware(ops, set(MACHINES) - {"yard-3"}):
        ops.fail("yard-3 has not come back", "maintain", vllm_reboot_timeout=45, **order)
        ops.fail("No machine was taken out, because of yard-3", "maintain", ansible_timeout=3, **order)
        podman("start", lost.podman_name)
        lost.wait_for_ssh()
        assert rebooted(ops, before) == {"yard-1", "yard-3"}
        time.sleep(5)
        assert not ops.host("yard-3").service(UNIT).is_running
        assert {ops.rotation(name, "fleet-gateway")["yard-3"] for name in GATES} == {"DOWN"}
        before = boots(ops)
        ops.play("maintain", **order)
    assert rebooted(ops, before) == {"yard-2", *GATES}
    assert {ops.host(name).check_output("cat /root/runs") for name in MACHINES} == {"run"}
    assert_whole(ops)


def test_a_host_that_has_lost_memory_stays_out_and_a_drained_one_stays_drained(ops, tasks):
    # The container's own limit is what the plan was made for.
    limit = "/sys/fs/cgroup/memory/memory.limit_in_bytes /sys/fs/cgroup/memory.max"
    shrink = f"echo 6000000000 > /run/limit; for f in {limit}; do test ! -e $f || mount --bind /run/limit $f; done"
    order = {"vllm_maintain_tasks": tasks(shrink)}
    for when in ("before", "after"):
        order[f"vllm_{when}_restart"] = tasks(f"echo {when} >> /root/hooks", f"{when}.yml")
    ops.play("deploy", "--limit", "yard-3", vllm_state="drained")
    with load(ops):
        ops.fail(r"yard-3: Its hardware is not what was planned: it has \d+ MiB", "maintain", "-l", "yard-3", **order)
        assert not ops.host("yard-3").service(UNIT).is_running
        ops.host("yard-3").run(f"umount {limit}")
        ops.play("maintain", "-l", "yard-3", **order)
    assert (ops.host("yard-3").service(UNIT).is_running, ops.rotation("yard-3")["default-0"]) == (True, "MAINT")
    assert ops.host("yard-3").check_output("cat /root/hooks").split() == ["before", "after"] * 2
    ops.play("deploy", "--limit", "yard-3")
    assert_whole(ops)


def test_a_run_that_is_killed_in_a_hand_over_cuts_nothing_and_the_last_gateway_is_kept(ops, tasks):
    (holder,) = ops.holders()
    (other,) = set(GATES) - {holder}
    order = {"vllm_maintain_tasks": tasks("true"), "vllm_drain_timeout": 30}
    with load(ops):
        with ops.playing("maintain", "--limit", holder, **order) as process:
            wait_until(lambda: ops.holders() != [holder], 120)
            os.killpg(process.pid, signal.SIGKILL)
        assert "cpuserve_handover" in ops.host(other).check_output("nft list tables")
        wait_until(lambda: not ops.host(holder).service("cpuserve-fleet-gateway").is_running, 60)
        ops.fail(f"no other can take its clients: {holder} is", "maintain", "--limit", other, **order)
        ops.play("maintain", "--limit", holder, **order)
        wait_until(lambda: not ops.host(other).check_output("nft list tables"), 180)
    assert_whole(ops)


def test_a_gateway_stays_while_its_peer_is_off(ops):
    (holder,) = ops.holders()
    (other,) = set(GATES) - {holder}
    with load(ops), ops.bench.container(other).unplugged():
        refusal = f"no other can take its clients: {other} is unreachable"
        ops.fail(refusal, "maintain", "--limit", holder, vllm_maintain_reboot="always", ansible_timeout=5)
    assert_whole(ops)


def test_the_holder_is_removed_under_load(ops):
    (holder,) = ops.holders()
    with load(ops):
        time.sleep(2)
        ops.play("deploy", "--limit", holder, vllm_gateway_state="absent")
    assert ops.holders() == [name for name in GATES if name != holder]
    assert [ops.host(name).check_output("sh -c %s", LEFT_OVER) for name in GATES] == ["", ""]


def test_hosts_that_are_fleet_gateways_too_behind_a_load_balancer(ops, tmp_path):
    both, port = HOSTS[:2], 18021
    ops.play("deploy", "--limit", ",".join(GATES), vllm_gateway_state="absent", vllm_allow_downtime=True)
    with ops.edited_inventory() as inventory:
        group = inventory["children"]["vllm_gateway"]
        group["hosts"] = dict.fromkeys(both)
        group["vars"] |= {"vllm_gateway_port": 8100, "vllm_gateway_metrics_port": 9500}
        del group["vars"]["vllm_gateway_floating_address"]
    ops.play("deploy")
    servers = "".join(f" server {name} {ops.bench.container(name).address}:8100\n" for name in both)
    (tmp_path / "balancer.cfg").write_text(
        f"listen all\n mode http\n bind 127.0.0.1:{port}\n retries 0\n option httpchk GET /health\n"
        " timeout connect 5s\n timeout client 1m\n timeout server 1m\n"
        f" default-server ssl verify none check inter 5s fall 3 rise 1\n{servers}"
    )
    before = boots(ops, both)
    with running(["haproxy", "-f", tmp_path / "balancer.cfg"]):
        time.sleep(1)
        with load(ops, f"http://127.0.0.1:{port}"), firmware(ops, both):
            ops.play("maintain", "--limit", ",".join(both), vllm_maintain_reboot="always", vllm_max_unavailable=2)
    assert rebooted(ops, before) == set(both)
    assert {state for name in both for state in ops.rotation(name, "fleet-gateway").values()} == {"UP"}
