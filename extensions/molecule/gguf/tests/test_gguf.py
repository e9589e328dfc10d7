"""One host with two replicas builds llama.cpp, serves GGUF models, and moves to real vLLM and back under load."""

import json
import shutil
import time

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from lab import wheels
from lab.benches import AGENTS, API_KEY, GGUF, SERVED
from lab.engine import downloaded, install_engine
from lab.speed import llama
from support import isolation, traffic
from support.prometheus import prometheus

HOST, REPOSITORY, MIXTURE = "llamas", "lab/granite-GGUF", "ibm-granite/granite-3.1-1b-a400m-instruct"
GATEWAY = Endpoint(f"http://127.0.0.1:{GGUF['vllm_port']}", API_KEY)
API = traffic.client(GATEWAY.url, API_KEY)
QUESTION = traffic.say("What is the capital of France?")
WEATHER = {"name": "get_weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}


@pytest.fixture(scope="module")
def dense(ops):
    """A repository with two quantisations, of which the one that is named lies in parts."""
    install_engine()
    llama.publish_source(wheels.MIRROR / "releases")
    folder = wheels.MIRROR / "hub" / REPOSITORY / ("a" * 40)
    if not folder.with_name("main").exists():
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "Q8_0").mkdir(parents=True)
        parts = ("--outtype=q8_0", "--split-max-size=200M")
        llama.convert(downloaded(AGENTS["vllm_model"]), folder / "Q8_0/granite-Q8_0.gguf", *parts)
        (folder / "granite-Q4_K_M.gguf").write_text("This one must not be read.")
        folder.with_name("main").write_text(folder.name)
    hub = {"vllm_download_env": {"HF_ENDPOINT": ops.bench.mirror}}
    return {"vllm_engine": "llamacpp", "vllm_model": f"{REPOSITORY}:q8_0", "vllm_enforce_eager": None, **hub}


def check_cache_and_memory(ops, variables):
    """The server writes all of its cache as it starts. The longest prompt and a full batch add their buffers."""
    instance, length = ops.instances(HOST)[0], ops.plan_on(HOST)["services"]["default"]["max_model_len"]
    engine = Endpoint.local(instance["port"])
    page = json.loads(engine.request("/props")[1])
    assert (page["total_slots"] * length, page["default_generation_settings"]["n_ctx"]) == (
        instance["kv_blocks"],
        length,
    )
    status, text = engine.request("/v1/completions", {"prompt": [300] * (length - 4), "max_tokens": 9999}, 600)
    assert (status, json.loads(text)["usage"]["completion_tokens"] <= 4) == (200, True)
    assert all(isinstance(one, str) for one in traffic.burst(API, SERVED, 2 * instance["max_requests"], 4))
    assert "llama.cpp" in ops.play("status", **variables).output
    statuses = (ops.host(HOST).file(f"/proc/{process}/status").content_string for process in ops.processes(HOST))
    peak = sum(int(text.partition("VmHWM:")[2].split()[0]) << 10 for text in statuses)
    print(
        f"\n{page['total_slots']} slots of {length}. Peak {peak >> 20} MiB of {instance['memory_bytes'] >> 20} planned."
    )
    assert instance["kv_cache_bytes"] < peak < instance["memory_bytes"]


def test_the_default_engine_names_the_fix_and_a_dry_run_changes_nothing(ops, dense):
    with ops.changing_nothing(HOST):
        ops.fail("Set vllm_engine to llamacpp", "deploy", **dense | {"vllm_engine": "vllm"})
        assert ops.play("deploy", "--check", "--diff", **dense).changed[HOST] > 0


def test_a_dense_model_in_parts_is_built_for_and_served(ops, dense):
    ops.play("deploy", **dense)
    assert "Paris" in traffic.ask(API, SERVED, QUESTION, 16, temperature=0)
    assert ops.play("deploy", **dense).changed == {HOST: 0}
    isolation.check_only_ours_may_call(ops.host(HOST), ops.instances(HOST)[0]["port"], SERVED)
    check_cache_and_memory(ops, dense)


def test_it_calls_tools_and_answers_on_each_api():
    tools, question = [{"type": "function", "function": WEATHER}], traffic.say("What is the weather in Oslo?")
    reply = API.chat.completions.create(model=SERVED, messages=question, tools=tools, temperature=0, max_tokens=64000)
    assert json.loads(reply.choices[0].message.tool_calls[0].function.arguments) == {"city": "Oslo"}
    assert "Paris" in API.responses.create(model=SERVED, input=QUESTION, temperature=0).output_text
    assert "Paris" in GATEWAY.request("/v1/messages", {"messages": QUESTION, "max_tokens": 16, "temperature": 0})[1]
    assert [GATEWAY.request(path, {})[0] for path in ("/props", "/slots/0", "/completion")] == [404] * 3


def test_benchmark_status_and_the_dashboard_cover_it(ops, dense, tmp_path):
    ops.play("deploy", **dense)
    with prometheus(GGUF["vllm_monitoring_dir"], tmp_path) as server:
        ops.play("benchmark", vllm_benchmark_concurrency=[2], **dense)
        traffic.stream(API, SERVED)
        time.sleep(5)
        panels = json.loads((ops.bench.folder / "monitoring/dashboards/cpuserve.json").read_text())["panels"]
        queries = {panel["title"]: panel["targets"][0]["expr"] for panel in panels}
        asked = {
            title: text.replace("$host", ".+").replace("$__rate_interval", "5m") for title, text in queries.items()
        }
        empty = {title for title, text in asked.items() if not server.query(text)}
    assert empty <= {"KV cache in use", "Preemptions a second", "Refusals by team"}
    load = ops.report("benchmark.json")["hosts"][HOST]["default"]["loads"][0]
    assert (load["failed"], load["other_requests"], load["prefix_hit_share"] > 0) == (0, 0, True)
    assert load["tokens_per_second"] == pytest.approx(16 * load["requests_per_second"], rel=0.01)


def test_a_move_to_vllm_and_back_fails_no_request(ops, dense):
    # Without load, since the installation would take many times as long beside it.
    ops.play("deploy")
    with traffic.steady_load(API, SERVED, 1, at_least=10) as (answers, failures):
        ops.play("deploy", **dense)
        assert ops.plan_on(HOST)["services"]["default"]["engine"] == "llamacpp"
        ops.play("rollback", **dense)
    print(f"\n{answers.total()} answered, {failures.total()} failed.")
    assert (failures, ops.plan_on(HOST)["services"]["default"]["engine"]) == ({}, "vllm")


def test_a_mixture_is_served_from_a_file_on_the_host(ops, dense, tmp_path):
    llama.convert(downloaded(MIXTURE), tmp_path / "mixture.gguf", "--outtype=q8_0")
    ops.upload(HOST, tmp_path / "mixture.gguf", "/srv/models/mixture.gguf")
    variables = dense | {"vllm_model": "/srv/models/mixture.gguf"}
    ops.play("deploy", **variables)
    assert "Paris" in traffic.ask(API, SERVED, QUESTION, 16, temperature=0)
    check_cache_and_memory(ops, variables)
