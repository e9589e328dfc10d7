"""Runs that overlap, and runs on a model's last healthy host."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.local import wait_until

PAIR, GATES = ("host-12", "host-13"), ("gate-12", "gate-13")
ONE = {"vllm_replicas": 1}
SLOW = ONE | {"vllm_custom_workloads": {"chat": {"osl": 1000}}}


@pytest.fixture
def _last_two(ops):
    """Only the pair is healthy."""
    if len(ops.instances("host-12")) > 1:
        ops.play("deploy", **SLOW)
    ops.host("spare").check_output("systemctl stop cpuserve-vllm-default-0")
    wait_until(lambda: {ops.rotation(name, "fleet-gateway")["spare"] for name in GATES} == {"DOWN"})
    yield
    for name in ("spare", *PAIR):
        ops.host(name).check_output("systemctl start cpuserve-vllm-default-0")


pytestmark = pytest.mark.usefixtures("_last_two")


def without_gateways(ops):
    with ops.edited_inventory() as inventory:
        del inventory["children"]["vllm_gateway"]


def slice_of(ops, name):
    """An inventory that has no other host, as AWX makes them."""
    ops.inventory = ops.bench.inventory
    with ops.edited_inventory() as inventory:
        hosts = inventory["children"]["vllm"]["hosts"]
        for other in hosts.keys() - {name}:
            del hosts[other], inventory["hosts"][other]
    return ops.inventory.rename(ops.inventory.with_name(f"{name}.yml"))


@pytest.mark.parametrize("kind", ["whole", "slices", "no gateway"])
def test_two_deploys_at_once_on_the_last_two_hosts(ops, load, kind):
    if kind == "no gateway":
        without_gateways(ops)
    inventories = {name: slice_of(ops, name) if kind == "slices" else ops.inventory for name in PAIR}

    def deploy(name):
        own = type(ops)(ops.bench)
        own.inventory = inventories[name]
        return own.play("deploy", "--limit", name, **SLOW, vllm_extra_env={"VLLM_EDITION": kind})

    before = ops.starts(*PAIR)
    with load(), ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(deploy, PAIR))
    assert all(starts != before[name] for name, starts in ops.starts(*PAIR).items())
    assert any("is reserved by the run of cpuserve.llm.deploy" in run.output for run in runs)


@pytest.mark.parametrize(("last", "other"), [PAIR, PAIR[::-1]])
def test_nothing_takes_the_last_healthy_host(ops, load, last, other):
    ops.host(other).check_output("systemctl stop cpuserve-vllm-default-0")
    wait_until(lambda: {ops.rotation(name, "fleet-gateway")[other] for name in GATES} == {"DOWN"})
    words, capacity = f"{last} is all that serves", {"vllm_benchmark_mode": "capacity"}
    with load():
        ops.fail(words, "tune", "--limit", last, **SLOW)
        without_gateways(ops)
        for playbook in ("tune", "benchmark", "remove"):
            ops.fail(words, playbook, "--limit", last, **SLOW, **capacity)


@pytest.mark.parametrize(("measured", "changed"), [PAIR, PAIR[::-1]])
def test_a_measurement_gives_way_to_a_change_that_counts_on_its_host(ops, load, measured, changed):
    with load(), ops.playing("tune", "--limit", measured, **SLOW) as tune:
        wait_until(lambda: ops.host(measured).run("systemctl is-active cpuserve-vllm-default.trial-0").rc == 0, 90)
        assert "which should end by" in ops.play("restart", "--limit", changed).output
        output = tune.communicate()[0]
    assert "is tuned for up to 60 min" in output
    assert "gave way to the run of cpuserve.llm.restart by" in output


@pytest.mark.parametrize("name", PAIR)
def test_a_rollback_after_a_benchmark_that_was_killed(ops, load, name):
    with load(clients=1):
        with ops.playing("benchmark", "--limit", name, **SLOW) as benchmark:
            next(line for line in benchmark.stdout if "is measured for about" in line)
            wait_until(lambda: ops.host(name).file("/run/cpuserve/holder").exists)
            time.sleep(2)
            os.killpg(benchmark.pid, 9)
        before = ops.starts(name)
        assert "benchmark" in ops.host(name).file("/run/cpuserve/holder").content_string
        output = ops.play("rollback", "--limit", name).output
    # Its loads would have taken minutes, and a wait is first printed after 15 seconds.
    assert (ops.starts(name) != before, "waiting for the run of" in output) == (True, False)


def test_the_reservation_of_a_killed_run_lapses(ops, load):
    with load():
        with ops.playing("restart", "--limit", "host-12") as killed:
            next(line for line in killed.stdout if "Ask what is healthy" in line)
            os.killpg(killed.pid, 9)
        assert (
            "host-12 is reserved by the run of cpuserve.llm.restart" in ops.play("restart", "--limit", "host-13").output
        )
