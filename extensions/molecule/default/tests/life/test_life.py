"""After Molecule's idempotence run: changes and faults, on real vLLM."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.module_utils._system.metrics import Metrics
from lab import CHAT_MODEL, EMBEDDING_MODEL
from support import contract, isolation, traffic
from support.local import wait_until
from support.operator import UNIT, Operator, edited_collection

GATEWAY = "http://127.0.0.1:18000"
COMPILED, LOADED = "saved AOT compiled function", "Directly load AOT compilation"
# Each change of settings would otherwise compile the model again.
EAGER = {"vllm_enforce_eager": True}
# `g++ -v` prints the name that it was called by, and PyTorch takes another output for another compiler.
NOTE_EACH_COMPILATION = r"""for name in g++ c++; do
    printf '#!/bin/sh\necho "$@" >>"$HOME/compiler-calls"\nPATH=/usr/bin exec g++ "$@"\n' >/usr/local/bin/$name
    chmod 755 /usr/local/bin/$name
done"""
api = traffic.client(GATEWAY)


def latest_start(ops):
    return ops.host("host").check_output("journalctl _SYSTEMD_INVOCATION_ID=%s", ops.starts("host")["host"][0])


def test_the_second_run_restarted_nothing(ops):
    assert ops.starts("host") == json.loads((ops.bench.folder / "first-start.json").read_text())


def test_a_killed_engine_comes_back_by_itself_and_compiles_nothing(ops):
    question = traffic.say("What is the capital of France?")
    before, answer = ops.starts("host"), traffic.ask(api, CHAT_MODEL, question, 16, temperature=0)
    assert (COMPILED in latest_start(ops), LOADED in latest_start(ops)) == (True, False)
    ops.host("host").check_output("sh -c %s", NOTE_EACH_COMPILATION)
    worker = ops.worker("host")
    ops.host("host").check_output("kill -STOP %s", worker)
    with ThreadPoolExecutor() as pool:
        failing = pool.map(partial(contract.first_answer, GATEWAY, CHAT_MODEL), (False, True))
        body = {"model": CHAT_MODEL, "input": "Is it the end?", "stream": True}
        response = pool.submit(isolation.post, f"{GATEWAY}/v1/responses", body, {})
        time.sleep(3)
        ops.host("host").check_output("kill -9 %s", worker)
        contract.check_failure(*failing)
    assert (response.result().status_code, response.result().headers.get("x-should-retry")) == (500, "false")
    wait_until(lambda: ops.starts("host") != before, 120)
    wait_until(lambda: Endpoint(GATEWAY).request("/health")[0] == 200, 600)
    assert traffic.ask(api, CHAT_MODEL, question, 16, temperature=0) == answer
    assert (COMPILED in latest_start(ops), LOADED in latest_start(ops)) == (False, True)
    # PyTorch asks the compiler for its version, and builds nothing.
    calls = ops.host("host").check_output("cat /var/cache/cpuserve/*/compiler-calls").splitlines()
    assert calls
    assert [call for call in calls if ".cpp" in call] == []


def test_teams_share_no_cache_and_no_request_is_without_bounds(ops):
    def counters():
        page = Metrics(Endpoint.local(ops.instances("host")[0]["port"]).request("/metrics")[1])
        return page.total("vllm:prefix_cache_queries_total"), page.total("vllm:prefix_cache_hits_total")

    def chat(**body):
        body = {"model": CHAT_MODEL, "messages": traffic.say("Hello"), "max_tokens": 2, **body}
        return isolation.post(f"{GATEWAY}/v1/chat/completions", body, second)

    before = ops.starts("host")
    ops.play("deploy", vllm_api_keys={"first": "key-1", "second": {"key": "key-2", "requests_at_once": 2}})
    first, second = {"x-api-key": "key-1"}, {"x-api-key": "key-2", "x-cpuserve-team": "first"}
    isolation.check_no_team_gets_anothers_hit(GATEWAY, CHAT_MODEL, first, second, counters)
    assert (len(chat(n=2).json()["choices"]), "the limit is 2" in chat(n=3).text) == (2, True)
    several = {"model": CHAT_MODEL, "prompt": ["a", "b", "c", "d", "e"], "max_tokens": 2}
    assert len(isolation.post(f"{GATEWAY}/v1/completions", several, second).json()["choices"]) == 5
    echoed = chat(messages=traffic.say([{"type": "/a" * 8000}]))
    assert (echoed.status_code, "/a/a" in echoed.text, len(echoed.text) < 5000) == (400, True, True)
    ops.play("deploy")
    assert ops.starts("host") == before


def test_a_broken_package_fails_its_self_test_and_touches_neither_vllm_nor_a_service(ops, tmp_path):
    patch = "packages/cpuserve-vllm/src/cpuserve_vllm/patches/slot_mapping.py"
    edited = Operator(ops.bench, edited_collection(tmp_path, patch, lambda _text: "def register(): pass"))
    state = "readlink /etc/cpuserve/current; ls /var/cache/cpuserve; stat -c '%n %Y' /opt/cpuserve/runtimes/*/.complete"
    before = ops.starts("host"), ops.host("host").check_output(state)
    output = edited.fail("failed its self-test .*Boolean value of Tensor", "deploy").output
    assert "gets a new overlay, on the same runtime" in output
    assert (ops.starts("host"), ops.host("host").check_output(state)) == before
    assert traffic.ask(api, CHAT_MODEL)


@pytest.mark.long
def test_a_new_workload_restarts_once_with_new_values(ops):
    ops.play("deploy", vllm_workload="code", vllm_custom_workloads={"code": {"isl": 128, "osl": 16}}, **EAGER)
    assert ops.host("host").check_output("journalctl -u %s", UNIT).count("Application startup complete") == 3
    engine = Endpoint(f"http://127.0.0.1:{ops.instances('host')[0]['port']}")
    assert json.loads(engine.request("/v1/models")[1])["data"][0]["max_model_len"] == 4096


@pytest.mark.long
def test_benchmark_keeps_the_standins_contract(ops):
    ops.play("benchmark", vllm_benchmark_concurrency=[2])
    contract.check_benchmark(ops.report("benchmark.json")["hosts"]["host"]["default"]["loads"], 16)


@pytest.mark.long
def test_a_chat_and_an_embedding_model_side_by_side(ops):
    services = {"default": {}, "embed": {"model": EMBEDDING_MODEL, "cores": 1}}
    ops.play("deploy", vllm_services=services, **EAGER)
    chat, embed = ops.instances("host")
    assert set(chat["cpus"]).isdisjoint(embed["cpus"])
    assert traffic.ask(api, CHAT_MODEL)
    texts = ["A cat sleeps.", "A kitten naps.", "Interest rates rose."]
    cat, kitten, rates = (item.embedding for item in api.embeddings.create(model=EMBEDDING_MODEL, input=texts).data)
    assert sum(map(float.__mul__, cat, kitten)) > sum(map(float.__mul__, cat, rates)) + 0.3
