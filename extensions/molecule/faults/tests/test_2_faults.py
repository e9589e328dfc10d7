"""Each fault ends in a working service, or in a clear error with the old one intact."""

import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import wheels
from lab.benches import API_KEY, SERVED
from lab.containers import podman
from support import traffic
from support.local import wait_until
from support.operator import UNIT

HOSTS = ("large", "medium", "small")
EDITIONS = itertools.count()
# The holder of the host's lock is the detached step.
KILL_THE_STEP = "kill -9 $(lslocks --noheadings --output PID,PATH | awk '/cpuserve.lock/ {print $1}')"


def a_change():
    return {"vllm_extra_env": {"EDITION": next(EDITIONS)}}


def assert_in_order(ops, **variables):
    """Every replica is in rotation, and runs what these variables ask for."""
    ops.play("plan", **variables)
    hosts = json.loads((ops.bench.folder / "plan.json").read_text())["hosts"]
    assert {name: host["change"] for name, host in hosts.items()} == dict.fromkeys(HOSTS, "none")
    for name in HOSTS:
        wait_until(lambda name=name: set(ops.rotation(name).values()) == {"UP", "no check"})
        assert (
            ops.host(name).file("/etc/cpuserve/last_good").linked_to
            == ops.host(name).file("/etc/cpuserve/current").linked_to
        )
    wait_until(lambda: set(ops.rotation("gate", "fleet-gateway").values()) == {"UP"})


def on_small(ops):
    return traffic.client(ops.url("small"), API_KEY, ops.ca)


def wait_for_a_new_start(ops, before, seconds):
    wait_until(lambda: ops.starts("small") not in (before, {"small": []}), seconds)
    wait_until(lambda: ops.host("small").run("curl -fsk https://127.0.0.1:8000/health").rc == 0)
    wait_until(lambda: ops.host("small").run(f"curl -fs 127.0.0.1:{ops.instances('small')[0]['port']}/health").rc == 0)


def test_a_killed_engine(ops):
    before = ops.starts("small")
    ops.host("small").check_output("kill -9 %s", ops.worker("small"))
    wait_for_a_new_start(ops, before, 30)
    assert traffic.ask(on_small(ops), SERVED)


def test_a_frozen_engine_is_restarted_and_a_busy_one_is_not(ops):
    busy = traffic.client(ops.url("medium"), API_KEY, ops.ca)
    before, busy_before = ops.starts("small"), ops.starts("medium")
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(traffic.ask, busy, SERVED, extra_body={"busy_seconds": 90})
        ops.host("small").check_output("kill -STOP %s", ops.worker("small"))
        wait_for_a_new_start(ops, before, 120)
        assert slow.result()
    assert ops.starts("medium") == busy_before
    assert "Started" in ops.host("small").check_output("cat /var/log/cpuserve/hang-default-0-*.log")
    assert traffic.ask(on_small(ops), SERVED)


def test_the_watchdog_can_be_turned_off(ops):
    host = ops.host("small")
    ops.play("deploy", vllm_watchdog=False)
    assert not host.service("cpuserve-watchdog").is_running
    assert_in_order(ops)


def test_a_reboot_brings_back_what_served_and_not_what_was_drained(ops, api):
    ops.play("deploy", "--limit", "medium", vllm_state="drained", vllm_model=None)
    for container in map(ops.bench.container, ("small", "medium", "gate")):
        podman("restart", "--time=20", container.podman_name)
        container.wait_for_ssh()
    wait_until(lambda: ops.rotation("gate", "fleet-gateway") == {"large": "UP", "medium": "DOWN", "small": "UP"})
    assert ops.rotation("medium")["default-0"] == "MAINT"
    assert {traffic.ask(api, SERVED).partition(":")[0] for _ in range(12)} == {"large", "small"}
    ops.play("deploy", "--limit", "medium", vllm_state="stopped")
    assert not ops.host("medium").service(UNIT).is_running
    ops.play("deploy")
    assert_in_order(ops)


def test_a_full_disk_before_and_during_a_download(ops):
    host, before, models = ops.host("small"), ops.starts(*HOSTS), "/var/lib/cpuserve/models"
    host.check_output(
        f"cp -a {models} /root/models && mount -t tmpfs -o size=8m none {models} && cp -a /root/models/. {models}"
    )
    ops.fail("small +refused: .*need 39 MiB of disk", "deploy", "--limit", "small", vllm_model="lab/large")
    host.check_output(f"mount -o remount,size=64m {models}")
    with ops.playing("deploy", "--limit", "small", vllm_model="lab/large") as process:
        next(line for line in process.stdout if "Install and download" in line)
        host.check_output(f"mount -o remount,size=8m {models}")
        output = process.communicate()[0]
    assert (process.returncode, "No space left on device. Make room there" in output) == (2, True), output
    assert ops.starts(*HOSTS) == before
    assert traffic.ask(on_small(ops), SERVED)
    host.check_output(f"mount -o remount,size=64m {models}")


def replica_is_out(ops):
    return "MAINT" in ops.rotation("large").values()


@pytest.mark.parametrize("moment", ["Install and download", "PLAY [Activate]", "mid-replica", "Route to the replicas"])
def test_a_play_that_is_killed(ops, api, moment):
    change = a_change()
    with traffic.steady_load(api, SERVED, 3, **traffic.HALF_A_SECOND) as (_answers, failures):
        with ops.playing("deploy", **change) as process:
            if moment == "mid-replica":
                wait_until(lambda: replica_is_out(ops), 90)
            else:
                next(line for line in process.stdout if moment in line)
            os.killpg(process.pid, 9)
        ops.play("deploy", **change)
    assert failures == {}
    assert_in_order(ops, **change)


def test_a_rollout_that_is_killed_on_the_host_itself(ops, api):
    change = a_change()
    with ops.playing("deploy", **change) as process:
        wait_until(lambda: replica_is_out(ops), 90)
        ops.host("large").check_output(KILL_THE_STEP)
        assert "The step was killed" in process.communicate()[0]
    assert traffic.ask(api, SERVED)
    ops.play("deploy")
    assert_in_order(ops)


def test_two_runs_cannot_both_roll_a_host(ops):
    changes = [a_change(), a_change()]
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda change: ops.attempt("deploy", "--limit", "large", **change), changes))
    assert sorted(run.status for run in runs) == [0, 2]
    assert "Another run changed this host" in next(run.output for run in runs if run.status)


def test_an_unreachable_host_is_skipped_and_stays_in_the_gateway(ops):
    change = a_change()
    port = "{{ 1 if inventory_hostname == 'medium' else 22 }}"
    before = ops.starts("medium")
    run = ops.attempt("deploy", ansible_port=port, **change)
    assert (run.status, "medium  unreachable" in run.output) == (4, True), run.output
    assert (run.changed["small"] > 0, ops.starts("medium")) == (True, before)
    assert set(ops.rotation("gate", "fleet-gateway")) == set(HOSTS)


def test_rollback_undoes_only_the_hosts_that_the_last_change_reached(ops):
    before = ops.starts(*HOSTS)
    ops.play("rollback")
    assert [name for name, starts in ops.starts(*HOSTS).items() if starts != before[name]] == ["large", "small"]


def test_a_failed_probe_names_the_hosts_that_had_changed(ops):
    probes = [{"name": "on large", "body": {"messages": traffic.say("Hi")}, "contains": "large:"}]
    run = ops.fail("medium: .*The probe on large does not contain", "deploy", vllm_probes=probes, **a_change())
    assert "Hosts changed before this one: large." in run.output


def test_a_hand_edited_unit_is_repaired(ops):
    ops.play("deploy")
    host, unit = ops.host("small"), f"/etc/systemd/system/{UNIT}"
    host.check_output(
        f"sed -i s/max-model-len=2048/max-model-len=99/ {unit} && systemctl daemon-reload && systemctl restart {UNIT}"
    )
    assert ops.play("deploy").changed == {"gate": 0, "large": 0, "medium": 0, "small": 1}
    assert "--max-model-len=2048" in host.check_output("ps axww")


def test_restart_and_fewer_replicas_drop_nothing(ops, api):
    before = ops.starts(*HOSTS)
    with traffic.steady_load(api, SERVED, 3, **traffic.HALF_A_SECOND) as (_answers, failures):
        ops.play("restart")
        assert all(set(before[name]).isdisjoint(now) for name, now in ops.starts(*HOSTS).items())
        ops.play("deploy", vllm_replicas=1)
    assert failures == {}
    assert not ops.host("large").file("/etc/systemd/system/cpuserve-vllm-default-1.service").exists


@pytest.mark.parametrize("victim", ["the trial", "the play", "the search"])
def test_a_tuning_run_that_is_killed(ops, victim):
    ops.play("deploy", "--limit", "small")
    host, trials = ops.host("small"), "ls /etc/systemd/system/cpuserve-vllm-*.trial-*"
    short = {"vllm_custom_workloads": {"chat": {"osl": 20}}, "vllm_replicas": 1, "vllm_dtype": "bfloat16"}
    with ops.playing("tune", "--limit", "small", **short) as process:
        wait_until(lambda: host.run("systemctl is-active cpuserve-vllm-default.trial-0").rc == 0, 60)
        if victim == "the play":
            os.killpg(process.pid, 9)
        elif victim == "the trial":
            host.check_output("systemctl kill --signal=KILL cpuserve-vllm-default.trial-0")
        else:
            host.check_output(KILL_THE_STEP)
        assert process.wait() != 0
    if victim == "the search":
        ops.fail("a tuning run has not finished", "status", "--limit", "small")
        ops.play("deploy", "--limit", "small")
    wait_until(lambda: ops.rotation("small")["default-0"] == "UP", 120)
    assert (host.run(trials).stdout, bool(traffic.ask(on_small(ops), SERVED))) == ("", True)


def test_an_upgrade_of_vllm_and_its_rollback_drop_nothing(ops, api):
    wheels.standin_release("0.33.0")
    newer = {
        "vllm_version": "0.33.0",
        "vllm_install_source": "release",
        "vllm_release_url": f"{ops.bench.mirror}/releases",
    }
    with traffic.steady_load(api, SERVED, 2, **traffic.HALF_A_SECOND) as (_answers, failures):
        assert "checked on vLLM 0.32.0, not on 0.33.0" in ops.play("deploy", "--limit", "small", **newer).output
        assert "/runtimes/vllm-0.33.0-" in ops.host("small").check_output("ps axww")
        ops.play("rollback", "--limit", "small")
    assert (failures, "/runtimes/vllm-0.32.0-" in ops.host("small").check_output("ps axww")) == ({}, True)


def test_an_existing_installation_and_the_pruning_of_older_ones(ops):
    host = ops.host("small")
    for edition in ("a", "b"):
        host.check_output(f"python3 -m venv /home/ops/{edition} && chmod o+x /home/ops")
        host.check_output(
            f"/home/ops/{edition}/bin/pip install --trusted-host %s -i %s vllm",
            ops.bench.mirror_address,
            f"{ops.bench.mirror}/simple",
        )
        ops.play(
            "deploy", "--limit", "small", vllm_install_source="existing", vllm_existing_path=f"/home/ops/{edition}"
        )
    assert sorted(host.check_output("readlink -f /opt/cpuserve/runtimes/*/venv").split()) == [
        "/home/ops/a",
        "/home/ops/b",
    ]
    assert [len(host.file(folder).listdir()) for folder in ("/var/cache/cpuserve", "/var/lib/cpuserve/models")] == [
        2,
        1,
    ]


def test_a_second_gateway_for_one_site_beside_an_engine(ops, tmp_path):
    trust = {"vllm_gateway_ca": Path(ops.ca).read_text()}
    ports = {"vllm_gateway_port": 8443, "vllm_gateway_metrics_port": 9401}
    site = {"medium": {"vllm_gateway_hosts": "medium:large", **ports, **trust}}
    (tmp_path / "site.json").write_text(json.dumps({"vllm_gateway": {"hosts": site}}))
    options = ["-i", tmp_path / "site.json", "--limit", "large,medium"]
    ops.fail("medium: This host's other gateway has port 8000", "deploy", *options, vllm_gateway_port=8000)
    ops.play("deploy", *options)
    api = traffic.client(ops.url("medium").replace("8000", "8443"), API_KEY, ops.ca)
    assert {traffic.ask(api, SERVED).partition(":")[0] for _ in range(12)} == {"large", "medium"}
