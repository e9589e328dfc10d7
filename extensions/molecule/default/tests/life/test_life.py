"""After Molecule's idempotence run: changes, faults and removal, on real vLLM."""

import json

import openai
import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._service.proof import Endpoint
from lab import CHAT_MODEL, EMBEDDING_MODEL
from support import contract, traffic
from support.local import wait_until
from support.operator import UNIT

GATEWAY = "http://127.0.0.1:18000"
api = traffic.client(GATEWAY)


def test_the_second_run_restarted_nothing(ops):
    assert ops.starts("host") == json.loads((ops.bench.folder / "first-start.json").read_text())


def test_a_new_workload_restarts_once_with_new_values(ops):
    ops.play("deploy", vllm_workload="code", vllm_custom_workloads={"code": {"isl": 128, "osl": 16}})
    assert ops.host("host").check_output("journalctl -u %s", UNIT).count("Application startup complete") == 2
    engine = Endpoint(f"http://127.0.0.1:{ops.instances('host')[0]['port']}")
    assert json.loads(engine.request("/v1/models")[1])["data"][0]["max_model_len"] == 4096


def test_benchmark_keeps_the_standins_contract(ops):
    ops.play("benchmark", vllm_benchmark_concurrency=[2])
    contract.check_benchmark(ops.report("benchmark.json")["hosts"]["host"]["default"]["loads"], 16)


def test_a_killed_engine_comes_back_by_itself(ops):
    before = ops.starts("host")
    ops.host("host").check_output("kill -9 %s", ops.worker("host"))
    wait_until(lambda: ops.starts("host") != before, 120)
    wait_until(lambda: Endpoint(GATEWAY).request("/health")[0] == 200, 600)
    assert traffic.ask(api, CHAT_MODEL)


def test_a_chat_and_an_embedding_model_side_by_side(ops):
    services = {"default": {}, "embed": {"model": EMBEDDING_MODEL, "cores": 1}}
    ops.play("deploy", vllm_services=services)
    chat, embed = ops.instances("host")
    assert set(chat["cpus"]).isdisjoint(embed["cpus"])
    assert traffic.ask(api, CHAT_MODEL)
    texts = ["A cat sleeps.", "A kitten naps.", "Interest rates rose."]
    cat, kitten, rates = (item.embedding for item in api.embeddings.create(model=EMBEDDING_MODEL, input=texts).data)
    assert sum(map(float.__mul__, cat, kitten)) > sum(map(float.__mul__, cat, rates)) + 0.3


def test_removal_leaves_only_the_models_until_asked(ops):
    host, leftovers = ops.host("host"), "find /etc /opt /var -iname '*cpuserve*'"
    ops.play("remove")
    with pytest.raises(openai.APIConnectionError):
        api.models.list()
    assert host.check_output(leftovers) == "/var/lib/cpuserve"
    assert len(host.file("/var/lib/cpuserve/models").listdir()) == 2
    assert not host.user("cpuserve").exists
    assert ops.play("remove").changed == {"host": 0}
    ops.play("remove", vllm_remove_models=True)
    assert host.check_output(leftovers) == ""
