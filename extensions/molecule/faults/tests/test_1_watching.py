"""status, monitoring, benchmark and tune across a fleet."""

import yaml

from lab.benches import API_KEY, SERVED
from support import contract, traffic
from support.operator import UNIT
from support.prometheus import prometheus

HOSTS = ("large", "medium", "small")
SHORT = {"vllm_custom_workloads": {"chat": {"osl": 8}}}


def test_prometheus_reaches_every_replica_and_both_levels_of_gateway(ops, tmp_path):
    with prometheus(ops.bench.folder / "monitoring", tmp_path) as server:
        server.wait_for_targets(4 + 3 + 3 * (3 + 1))
        assert len(server.query("cpuserve_memory_bytes > 1e6")) == 4


def test_status_changes_nothing_and_fails_on_a_hand_edit_that_deploy_repairs(ops):
    before = ops.footprint("small")
    ops.play("status")
    assert (ops.report("status.json")["ok"], ops.footprint("small")) == (True, before)
    ops.host("small").check_output(f"sed -i s/RestartSec=5/RestartSec=9/ /etc/systemd/system/{UNIT}")
    assert ops.fail(f"small: .*{UNIT} was edited", "status").status == 2
    assert ops.play("deploy").changed == {"gate": 0, "large": 0, "medium": 0, "small": 1}


def test_status_reports_the_others_when_a_host_is_unreachable(ops):
    run = ops.attempt("status", ansible_port="{{ 1 if inventory_hostname == 'medium' else 22 }}")
    problems = {name: len(host["problems"]) for name, host in ops.report("status.json")["hosts"].items()}
    assert (run.status, problems) == (4, {"large": 0, "medium": 1, "small": 0})


def test_tune_takes_one_host_of_a_kind_under_load_and_deploy_uses_the_result(ops, api):
    pinned = SHORT | {"vllm_replicas": 1, "vllm_enforce_eager": False, "vllm_tuning_file": "tuning.yml"}
    before, limit = ops.starts(*HOSTS), ("--limit", "medium,small")
    assert ops.play("tune", "--check", *limit, **pinned).changed["medium"] == 1
    assert ops.starts(*HOSTS) == before
    with traffic.steady_load(api, SERVED, 2) as (_answers, failures):
        ops.play("tune", *limit, **pinned)
    assert (failures, list(ops.report("tune.json")["hosts"])) == ({}, ["medium"])
    assert [name for name, starts in ops.starts(*HOSTS).items() if starts != before[name]] == ["medium"]
    assert ops.rotation("medium")["default-0"] == "UP"

    file = ops.bench.folder / "tuning.yml"
    document = yaml.safe_load(file.read_text())
    document["results"][0]["settings"] = {"batch_tokens": 512}
    file.write_text(yaml.safe_dump(document))
    assert "stale" not in ops.play("deploy", "--limit", "small", **pinned).output
    assert "--max-num-batched-tokens=512" in ops.host("small").check_output("ps axww")


def test_benchmark_keeps_the_real_engines_contract_over_tls(ops):
    run = ops.play("benchmark", "--limit", "small", "-vvv")
    contract.check_benchmark(ops.report("benchmark.json")["hosts"]["small"]["default"]["loads"], 8)
    assert API_KEY[:12] not in run.output
    ops.play("deploy")
