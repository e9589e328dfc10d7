"""A fleet that the last release deployed is taken over by the working tree, rolled back, changed and removed."""

import json
from contextlib import contextmanager

import openai
import pytest

from lab import released, samples
from lab.benches import SERVED
from lab.surface import key_paths
from support import traffic
from support.operator import Operator

GATEWAY, HOSTS = "front", ("pair", "single")
CHANGE = {"vllm_max_model_len": 768}


@pytest.fixture(scope="module")
def old_ops(ops):
    return Operator(ops.bench, released.ENVIRONMENT)


@pytest.fixture(scope="module")
def as_released(ops, old_ops):
    """Deploys with the last release. Returns what each host then has."""
    released.offer_released_engine()
    old_ops.play("deploy")
    released.offer_current_engine()
    return engine_files(ops)


def engine_files(ops):
    """Checksums, of both the stored and the installed files. record.json is left out: an upgrade may add to it."""
    stored = "/etc/cpuserve/current/default-*"
    installed = "/etc/cpuserve/instances/* /etc/systemd/system/cpuserve-vllm-*.service"
    return {name: ops.host(name).check_output(f"sh -c 'sha256sum {stored} {installed}'") for name in HOSTS}


def runtimes(ops):
    records = (json.loads(ops.host(name).file("/etc/cpuserve/current/record.json").content) for name in HOSTS)
    return {record["uses"]["default"]["runtime"] for record in records}


def hosts_running_the_change(ops):
    return sum("--max-model-len=768" in ops.host(name).check_output("ps axww") for name in HOSTS)


@contextmanager
def losing_no_request(ops, api, label, restarts):
    before = ops.starts(*HOSTS)
    with traffic.steady_load(api, SERVED, 4, tokens=25, at_least=100) as (answers, failures):
        yield
    restarted = sum(len(set(now) - set(before[name])) for name, now in ops.starts(*HOSTS).items())
    print(f"\n{label}: {answers.total()} answered, {failures.total()} failed, {restarted} engines restarted.")
    assert (sum(map(len, before.values())), failures, restarted) == (3, {}, restarts)


def lost_keys(ops, report, opaque=()):
    sample = json.loads((released.SAMPLES / "controller" / report).read_text())
    return key_paths(sample, opaque) - key_paths(ops.report(report), opaque)


def test_it_is_the_release_that_deploys_first(ops, api, as_released):
    assert runtimes(ops) == {path.name for path in released.SAMPLES.glob(f"hosts/{samples.HOST}/opt/*/runtimes/*")}
    assert traffic.ask(api, SERVED)


def test_the_upgrade_is_announced_restarts_each_replica_once_and_fails_no_request(ops, api, as_released):
    ops.play("plan")
    hosts = ops.report("plan.json")["hosts"].values()
    assert [change for host in hosts for change in host["instance_changes"].values()] == ["restart"] * 3
    with losing_no_request(ops, api, "Upgrade", restarts=3):
        ops.play("deploy")
    assert [name for name, files in engine_files(ops).items() if files == as_released[name]] == []


def test_nothing_is_left_to_do(ops):
    changed = ops.play("deploy", "--check").changed
    assert [changed[name] for name in (GATEWAY, *HOSTS)] == [0, 0, 0]
    ops.play("status")
    assert ops.report("status.json")["ok"]


def test_both_releases_read_the_upgraded_hosts(ops, old_ops):
    ops.play("status")
    (ops.bench.folder / "status.json").unlink()
    # It may report drift, since it would install a runtime of its own.
    old_ops.attempt("status")
    hosts = ops.report("status.json")["hosts"].values()
    assert [host["problems"] for host in hosts] == [[], []]
    assert [one["health"] for host in hosts for one in host["services"]["default"]["replicas"].values()] == ["ok"] * 3


def test_rollback_returns_to_what_the_release_wrote_and_fails_no_request(ops, api, as_released):
    with losing_no_request(ops, api, "Rollback", restarts=3):
        ops.play("rollback")
    assert engine_files(ops) == as_released
    assert all(ops.host(name).service("cpuserve-watchdog").is_running for name in HOSTS)
    assert all(traffic.ask(traffic.client(ops.url(name), api.api_key, ops.ca), SERVED) for name in (GATEWAY, *HOSTS))


def test_benchmark_json_keeps_every_key(ops):
    ops.play("benchmark", "--limit", samples.HOST, **samples.BENCHMARK)
    assert lost_keys(ops, "benchmark.json") == set()


def test_status_json_keeps_every_key_and_reads_the_releases_capacity_record(ops, api):
    record = (released.SAMPLES / "hosts" / samples.HOST / "etc/cpuserve/capacity/default.json").read_text()
    script = 'mkdir -p /etc/cpuserve/capacity && printf %s "$1" > /etc/cpuserve/capacity/default.json'
    ops.host(samples.HOST).check_output("sh -c %s sh %s", script, record)
    (ops.bench.folder / "status.json").unlink()
    # A refusal gives its team a row of usage, whichever release's stand-in runs.
    with pytest.raises(openai.NotFoundError):
        traffic.ask(traffic.client(ops.url(samples.HOST), api.api_key, ops.ca), "unknown")
    # It reports drift, since the next deploy would upgrade these hosts again.
    ops.attempt("status")
    assert [host["problems"] for host in ops.report("status.json")["hosts"].values()] == [[], []]
    service = ops.report("status.json")["hosts"][samples.HOST]["services"]["default"]
    assert service["capacity_record"]["date"] == json.loads(record)["date"]
    assert lost_keys(ops, "status.json") == set()


def test_a_real_change_reaches_both_hosts_and_fails_no_request(ops, api):
    with losing_no_request(ops, api, "A change", restarts=3):
        ops.play("deploy", **CHANGE)
    assert hosts_running_the_change(ops) == 2


def test_tune_json_keeps_every_key(ops):
    # Variables settle most of what it would try, which keeps the run short.
    settled = {"vllm_replicas": 1, "vllm_dtype": "float32", "vllm_enforce_eager": False}
    ops.play("tune", "--limit", samples.TUNED_HOST, **CHANGE, **settled)
    # Which settings it tries depends on the machine.
    assert lost_keys(ops, "tune.json", opaque=("settings",)) == set()


def test_removal_leaves_nothing_of_either_release(ops):
    ops.play("remove", vllm_remove_models=True)
    command = "find /etc /opt /var/lib /var/cache -xdev -name '*cpuserve*' -prune -not -path '/var/lib/systemd/*'"
    for host in map(ops.host, (GATEWAY, *HOSTS)):
        assert (host.check_output(command), host.run("pgrep -f 'vll[m]|haprox[y]'").stdout) == ("", "")
