"""After Molecule's idempotence run: changes, faults and removal, on real vLLM."""

import json
import shutil

import openai
import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from lab import BUILD, CHAT_MODEL, EMBEDDING_MODEL
from support import contract, traffic
from support.local import wait_until
from support.operator import UNIT

GATEWAY = "http://127.0.0.1:18000"
COMPILED, LOADED = "saved AOT compiled function", "Directly load AOT compilation"
# Each change of settings would otherwise compile the model again.
EAGER = {"vllm_enforce_eager": True}
api = traffic.client(GATEWAY)


def latest_start(ops):
    return ops.host("host").check_output("journalctl _SYSTEMD_INVOCATION_ID=%s", ops.starts("host")["host"][0])


def test_the_second_run_restarted_nothing(ops):
    assert ops.starts("host") == json.loads((ops.bench.folder / "first-start.json").read_text())


def test_a_killed_engine_comes_back_by_itself_on_its_compile_cache(ops):
    question = traffic.say("What is the capital of France?")
    before, answer = ops.starts("host"), traffic.ask(api, CHAT_MODEL, question, 16, temperature=0)
    assert (COMPILED in latest_start(ops), LOADED in latest_start(ops)) == (True, False)
    ops.host("host").check_output("kill -9 %s", ops.worker("host"))
    wait_until(lambda: ops.starts("host") != before, 120)
    wait_until(lambda: Endpoint(GATEWAY).request("/health")[0] == 200, 600)
    assert traffic.ask(api, CHAT_MODEL, question, 16, temperature=0) == answer
    assert (COMPILED in latest_start(ops), LOADED in latest_start(ops)) == (False, True)


def test_without_our_fix_the_self_test_fails_before_any_service_is_touched(ops, tmp_path, monkeypatch):
    copy = tmp_path / "ansible_collections/cpuserve/llm"
    shutil.copytree(BUILD / "collections/ansible_collections/cpuserve/llm", copy)
    (copy / "roles/vllm/files/cpuserve_vllm/slot_mapping.py").write_text("def register(): pass")
    monkeypatch.setenv("ANSIBLE_COLLECTIONS_PATH", str(tmp_path))
    host, state = ops.host("host"), "readlink /etc/cpuserve/current; ls /opt/cpuserve/runtimes /var/cache/cpuserve"
    before = ops.starts("host"), host.check_output(state)
    # The environment that is there already saves installing the same wheel again.
    venv = host.check_output("ls -d /opt/cpuserve/runtimes/*/venv")
    words = "failed a test request .*Boolean value of Tensor"
    ops.fail(words, "deploy", vllm_install_source="existing", vllm_existing_path=venv)
    assert (ops.starts("host"), host.check_output(state)) == before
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


def test_removal_leaves_only_the_models_until_asked(ops):
    host, leftovers = ops.host("host"), "find /etc /opt /var -iname '*cpuserve*'"
    models = host.file("/var/lib/cpuserve/models").listdir()
    ops.play("remove")
    with pytest.raises(openai.APIConnectionError):
        api.models.list()
    assert host.check_output(leftovers) == "/var/lib/cpuserve"
    assert host.file("/var/lib/cpuserve/models").listdir() == models != []
    assert not host.user("cpuserve").exists
    assert ops.play("remove").changed == {"host": 0}
    ops.play("remove", vllm_remove_models=True)
    assert host.check_output(leftovers) == ""
