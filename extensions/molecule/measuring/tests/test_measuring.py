"""Real vLLM with a cache that is too small, watched by real Prometheus."""

import json
import math
import re

import pytest
import yaml

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.plugin_utils._monitoring.alerts import alert_rules
from ansible_collections.cpuserve.llm.plugins.plugin_utils._monitoring.folder import metric_patterns
from lab import CHAT_MODEL, EMBEDDING_MODEL
from lab.benches import API_KEY, UNDERSIZED
from support import contract, traffic
from support.local import wait_until
from support.prometheus import prometheus

api = traffic.client(f"http://127.0.0.1:{UNDERSIZED['vllm_port']}", API_KEY)
ANSWER_TOKENS = 130


@pytest.fixture(scope="module")
def scraper(ops, tmp_path_factory):
    with prometheus(UNDERSIZED["vllm_monitoring_dir"], tmp_path_factory.mktemp("prometheus")) as server:
        server.wait_for_targets(4)
        yield server


@pytest.fixture(scope="module")
def advised():
    """The variables that status recommends, once it has."""
    return {}


def status(ops, **variables):
    run = ops.play("status", **variables)
    return run.output, ops.report("status.json")["hosts"]["measured"]["services"]["default"]


def long_requests():
    """The tokens in each answer."""

    def one(messages):
        options = {"max_tokens": ANSWER_TOKENS, "extra_body": {"ignore_eos": True}}
        return api.chat.completions.create(model=CHAT_MODEL, messages=messages, **options).usage.completion_tokens

    with traffic.ThreadPoolExecutor(8) as pool:
        return list(pool.map(one, traffic.conversations("long", 32, 100)))


def test_a_new_service_has_too_little_traffic_to_tell(ops, scraper):
    output, service = status(ops)
    assert ("Too little traffic to tell" in output, service["replicas"]["default-0"]["health"]) == (True, "ok")


def planned_speed(ops, **variables):
    ops.play("plan", **variables)
    return ops.report("plan.json")["hosts"]["measured"]["plan"]["services"]["default"]["speed"]


def test_the_first_deploy_has_calibrated_the_host(ops):
    assert planned_speed(ops)["basis"] == "calibration"


def test_the_metrics_port_reaches_no_other_route():
    metrics = Endpoint.local(UNDERSIZED["vllm_metrics_port"])
    page = "/metrics/replicas/default-0"
    for path in ("/v1/models", "/invocations", f"{page}/../../../invocations", f"{page}/v1/completions"):
        assert (metrics.request(path)[0], metrics.request(path, {"prompt": "Hi"})[0]) == (404, 404)
    assert (metrics.request(page)[0], metrics.request(page, {"prompt": "Hi"})[0]) == (200, 404)


def test_traffic_that_does_not_suit_the_size_is_preempted_and_cut(ops, advised):
    answers = long_requests()
    output, service = status(ops)
    preemptions = service["replicas"]["default-0"]["preemptions"]
    advised |= yaml.safe_load("\n".join(re.findall(r"^vllm_\w+: .*", output, re.M)))
    print(
        f"\n{preemptions} preemptions, {sum(n < ANSWER_TOKENS for n in answers)} of 32 answers cut. Advice: {advised}"
    )
    print(output[output.index("HOST ") : output.index("Wrote")])
    assert (preemptions > 0, min(answers) < ANSWER_TOKENS) == (True, True)
    assert advised.keys() == {"vllm_max_model_len", "vllm_kv_cache_space", "vllm_concurrency"}


def test_every_dashboard_query_returns_numbers(ops, scraper):
    board = json.loads((ops.bench.folder / "monitoring/dashboards/cpuserve.json").read_text())
    queries = [target["expr"] for panel in board["panels"] for target in panel["targets"]]
    assert Endpoint(str(api.base_url), "wrong").request("/models")[0] == 401
    refusals = "rate(cpuserve_team_refusals_total[5m])"
    wait_until(lambda: scraper.query(refusals))
    for query in queries:
        found = scraper.query(query.replace("$host", "measured").replace("$__rate_interval", "5m"))
        assert found, query
        assert all(math.isfinite(float(series["value"][1])) for series in found), query
    print(f"\n{len(queries)} queries in {len(board['panels'])} panels returned data.")


def test_the_alerts_read_series_that_exist_and_see_the_preemptions(scraper):
    rules = yaml.safe_load(alert_rules(metric_patterns()))["groups"][0]["rules"]
    # The rules also read other engines' series, of which those behind the relay start with cpuserve_engine.
    ours = r"\b(?:vllm:|haproxy_|cpuserve[_:](?!engine_))\w+"
    read = set(re.findall(ours, " ".join(rule["expr"] for rule in rules)))
    # This workload declares no shared prefix, and this gateway has no certificate.
    absent = {"cpuserve:planned_prefix_hit_share", "cpuserve_certificate_expiry_timestamp_seconds"}
    assert read - set(scraper.get("label/__name__/values")) == absent
    assert {rule["health"] for group in scraper.get("rules")["groups"] for rule in group["rules"]} == {"ok"}
    assert scraper.query('ALERTS{alertname="VllmPreemptions"}')


def test_rejections_are_counted(scraper):
    refused = sum(isinstance(outcome, Exception) for outcome in traffic.burst(api, CHAT_MODEL, 40, 8))
    denied = 'haproxy_backend_requests_denied_total{proxy="service-default"}'
    wait_until(lambda: float(scraper.query(denied)[0]["value"][1]) == refused > 0)
    wait_until(lambda: scraper.query('ALERTS{alertname="VllmRejections"}'))


def test_with_the_advice_the_same_requests_complete_unshortened_and_unpreempted(ops, advised):
    ops.fail("deploy would change default: max_model_len from 256", "status", **advised)
    ops.play("deploy", **advised)
    assert set(long_requests()) == {ANSWER_TOKENS}
    assert status(ops, **advised)[1]["replicas"]["default-0"]["preemptions"] == 0


def test_benchmark_with_the_key_and_with_targets(ops, advised):
    run = ops.play("benchmark", "-vvv", vllm_latency_targets={"first_token_ms": 600_000}, **advised)
    print(run.output[run.output.index("\nmeasured: ") : run.output.index("Wrote benchmark")])
    assert API_KEY[:12] not in run.output
    loads = ops.report("benchmark.json")["hosts"]["measured"]["default"]["loads"]
    contract.check_benchmark(loads, 32)
    assert all(load["good_share"] == 1 and load["peak_memory_bytes"] > 2 << 30 for load in loads)
    speed = planned_speed(ops, **advised)
    alone = pytest.approx(loads[0]["tokens_per_second"], rel=0.01)
    assert (speed["basis"], speed["levels"][0]["tokens_per_second"]) == ("benchmark", alone)


def test_a_calibration_waits_until_the_host_is_drained(ops, advised):
    ops.fail("vllm_state=drained", "benchmark", vllm_benchmark_mode="calibrate")
    ops.play("deploy", vllm_state="drained", **advised)
    assert "READS GB/S" in ops.play("benchmark", vllm_benchmark_mode="calibrate").output
    ops.play("deploy", **advised)


def test_a_capacity_record_of_the_chat_preset_and_its_going_out_of_date(ops):
    chat = dict.fromkeys(("vllm_dtype", "vllm_kv_cache_space")) | {"vllm_workload": "chat", "vllm_concurrency": 4}
    ops.play("deploy", **chat)
    ops.play("benchmark", vllm_benchmark_mode="capacity")
    record = ops.report("capacity-measured-default.json")
    assert (record["largest_prompt"], record["survived"]) == (2047, True)
    assert [reply["status"] for reply in record["oversize"]] == [400, 200, 413]
    assert [load["concurrency"] for load in record["concurrency"]] == [1, 2, 4, 8, 4]
    assert status(ops, **chat)[1]["capacity_record"]["outdated_by"] == []
    ops.play("deploy", vllm_overflow="reject", **chat)
    assert "is outdated by a change of the gateway's limits" in status(ops, vllm_overflow="reject", **chat)[0]


def test_an_embedding_model_is_measured_too(ops):
    embedding = {"vllm_model": EMBEDDING_MODEL, "vllm_workload": "embedding", "vllm_kv_cache_space": None}
    ops.play("deploy", **embedding)
    ops.play("benchmark", vllm_benchmark_concurrency="1,4")
    loads = ops.report("benchmark.json")["hosts"]["measured"]["default"]["loads"]
    assert [(load["concurrency"], load["failed"], load["first_token_ms"]) for load in loads] == [
        (1, 0, None),
        (4, 0, None),
    ]
    assert "An encoder has no cache" in status(ops, **embedding)[0]
