"""One host with two replicas goes from real vLLM to real SGLang, under load."""

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.module_utils._system.metrics import Metrics
from ansible_collections.cpuserve.llm.plugins.module_utils._system.team_usage import usage_in
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.sglang.interface import METRICS, ROUTES
from lab.benches import SERVED, SIDE, TWO_ENGINES
from support import isolation, traffic
from support.local import wait_until

HOST, SGLANG = "engines", {"vllm_engine": "sglang"}
GATEWAY = Endpoint.local(TWO_ENGINES["vllm_port"])
API = traffic.client(GATEWAY.url)
QUESTION = traffic.say("What is the capital of France?")
TOOL = {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object", "properties": {}}}}
SCHEMA = {"name": "answer", "schema": {"type": "object", "properties": {"city": {"type": "string"}}}}


def test_the_change_of_engine_fails_no_request(ops):
    ops.play("deploy")
    with ops.changing_nothing(HOST):
        ops.fail("vllm_weight_format is int8, but the engine is SGLang", "deploy", vllm_weight_format="int8", **SGLANG)
    with traffic.steady_load(API, SERVED, 2, at_least=10) as (answers, failures):
        ops.play("deploy", **SGLANG)
    print(f"\n{answers.total()} answered, {failures.total()} failed.")
    assert (failures, ops.plan_on(HOST)["services"]["default"]["engine"]) == ({}, "sglang")
    assert ["Paris" in traffic.ask(API, name, QUESTION, 16, temperature=0) for name in (SERVED, SIDE)] == [True, True]


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 7, "temperature": 1.5},
        {"seed": -1, "top_p": 0.5, "n": 2},
        {"frequency_penalty": 1, "presence_penalty": 1, "extra_body": {"repetition_penalty": 1.2}},
        {"logprobs": True, "top_logprobs": 3, "logit_bias": {"100": 5}, "stop": ["."]},
        {"extra_body": {"min_p": 0.1, "top_k": 5, "min_tokens": 2}},
        {"response_format": {"type": "json_schema", "json_schema": SCHEMA}},
        {"tools": [TOOL], "tool_choice": "none"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_no_option_of_a_request_ends_the_server(ops, options):
    starts = ops.starts(HOST)
    assert traffic.ask(API, SERVED, QUESTION, 8, **options)
    assert ops.starts(HOST) == starts


def test_a_seed_decides_the_answer():
    answers = [traffic.ask(API, SERVED, QUESTION, 12, temperature=2, seed=seed) for seed in (1, 1, 2)]
    assert answers[0] == answers[1] != answers[2]


def test_each_route_answers_and_those_that_change_the_engine_are_closed():
    bodies = {
        "/v1/completions": {"prompt": "Hi", "max_tokens": 2},
        "/v1/responses": {"input": "Hi", "max_output_tokens": 2},
        "/tokenize": {"prompt": "Hi"},
        "/detokenize": {"tokens": [100]},
    }
    usual = {"messages": QUESTION, "max_tokens": 2}
    paths = [*ROUTES, "/flush_cache", "/update_weights_from_disk", "/generate"]
    found = {path: GATEWAY.request(path, {"model": SERVED, **bodies.get(path, usual)}, 60)[0] for path in paths}
    assert found == dict.fromkeys(paths, 404) | dict.fromkeys(ROUTES, 200)


def test_teams_share_no_cache_and_no_other_local_user_gets_an_answer(ops):
    port = ops.instances(HOST)[0]["port"]

    def counters():
        page = Metrics(Endpoint.local(port).request("/metrics")[1])
        return page.total(METRICS["prefix_query_tokens"]), page.total(METRICS["prefix_hit_tokens"])

    # As the gateway names them, and to one replica.
    teams = ({"x-cpuserve-team": name} for name in ("first", "second"))
    isolation.check_no_team_gets_anothers_hit(Endpoint.local(port).url, SERVED, *teams, counters)
    isolation.check_only_ours_may_call(ops.host(HOST), port, SERVED)


def test_a_teams_tokens_are_counted_as_its_client_sees_them(ops):
    def counted():
        pages = [Metrics(Endpoint.local(one["port"]).request("/metrics")[1]) for one in ops.instances(HOST)]
        return sum(row["prompt_tokens"] + row["answer_tokens"] for page in pages for row in usage_in(page))

    before = counted()
    whole = API.chat.completions.create(model=SERVED, messages=QUESTION, max_tokens=4, temperature=0)
    assert traffic.stream(API, SERVED, QUESTION, 4, temperature=0)[0] == whole.choices[0].message.content
    wait_until(lambda: counted() - before == 2 * whole.usage.total_tokens, 10)
    assert "vllm_tool_parser" in GATEWAY.request(ROUTES[0], {"messages": QUESTION, "tools": [TOOL]})[1]


def test_its_pool_is_the_plans_and_its_memory_is_under_it(ops):
    instance = ops.instances(HOST)[0]
    engine, length = traffic.client(Endpoint.local(instance["port"]).url), TWO_ENGINES["vllm_max_model_len"]
    for start in range(300, 300 + instance["kv_blocks"] // length + 2):
        engine.completions.create(model=SERVED, prompt=list(range(start, start + length - 8)), max_tokens=2)
    assert all(isinstance(answer, str) for answer in traffic.burst(engine, SERVED, instance["max_requests"], 8))
    ops.play("benchmark", vllm_benchmark_concurrency=[4], **SGLANG)
    load = ops.report("benchmark.json")["hosts"][HOST]["default"]["loads"][0]
    assert (load["failed"], load["prefix_hit_share"] > 0) == (0, True)
    assert "SGLang 1.0.1" in ops.play("status", **SGLANG).output
    page = Metrics(Endpoint.local(instance["port"]).request("/metrics")[1])
    unknown = [name for name in METRICS.values() if not (page.series(name) or page.series(f"{name}_count"))]
    # This counter appears with its first event.
    assert set(unknown) <= {METRICS["preemptions"]}
    peak = ops.host(HOST).check_output(
        "for pid in $(pgrep --session $(systemctl show --value -p MainPID cpuserve-vllm-default-0)); "
        "do awk '/^VmHWM/ {print $2}' /proc/$pid/status; done"
    )
    replica = ops.report("status.json")["hosts"][HOST]["services"]["default"]["replicas"]["default-0"]
    print(
        f"\nPool {page.total('sglang:max_total_num_tokens'):.0f} of {instance['kv_blocks']} tokens. Memory "
        f"{replica['memory_bytes'] >> 20} of {instance['memory_bytes'] >> 20} MiB; the peaks of its processes, "
        f"with what they share counted in each, add up to {sum(map(int, peak.split())) >> 10}."
    )
    assert page.total("sglang:max_total_num_tokens") == instance["kv_blocks"]
    assert replica["memory_bytes"] < instance["memory_bytes"]
