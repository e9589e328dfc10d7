"""OpenVINO Model Server's binary cannot be had here. Its library can: the sizing is held to that, under a stand-in."""

import re
import shutil
import subprocess

import openai
import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._host.facts import read_host
from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from lab import CHAT_MODEL, ROOT
from lab.benches import OPENVINO, SERVED
from lab.containers import podman
from lab.engine import downloaded, install_engine
from lab.speed import openvino
from support import traffic
from support.planning import service

HOST, STANDIN = "openvino", ROOT / "tests/lab/ovms_standin.py"
API = traffic.client(f"http://127.0.0.1:{OPENVINO['vllm_port']}")
QUESTION = traffic.say("What is the capital of France?")


def converted(name):
    """As `optimum-cli export openvino` leaves a folder, with the model's own configuration beside it."""
    install_engine()
    model = downloaded(name)
    openvino.prepare(model)
    folder = openvino.FOLDER / model.name / "f16"
    for file in ("config.json", "tokenizer_config.json"):
        shutil.copy(model / file, folder)
    return folder


@pytest.mark.parametrize("name", [CHAT_MODEL, "HuggingFaceTB/SmolLM2-360M-Instruct"])
@pytest.mark.parametrize("precision", ["auto", "u8"])
@pytest.mark.parametrize("size", [1, 3])
def test_the_planned_cache_holds_what_the_pipeline_finds_room_for(name, precision, size):
    folder = converted(name)
    given = {"engine": "ovms", "kv_cache_dtype": precision, "kv_cache_space": size}
    planned = service(read_host(), describe(Folder(str(folder))), **given)
    instance = planned["instances"][0]
    command = [openvino.PROGRAM[0], "-P", STANDIN, "room", folder, *instance["args"][1:]]
    output = subprocess.run(command, env=openvino.ENVIRONMENT, check=True, capture_output=True, text=True).stdout
    print(f"\n{name}, {precision}, {size} GiB: {output.strip()}")
    assert int(re.search(r"room (\d+)", output)[1]) == instance["kv_blocks"] * planned["block_size"]


def test_deploy(ops):
    host, container = ops.host(HOST), ops.bench.containers[0].podman_name
    host.check_output("mkdir -p /srv/models /opt/ovms/bin")
    podman("cp", str(converted(CHAT_MODEL)), f"{container}:{OPENVINO['vllm_model']}")
    host.check_output("chmod -R o+rX /srv/models")
    with ops.changing_nothing(HOST):
        ops.fail("/opt/ovms/bin/ovms does not exist", "deploy")
        ops.fail("has no archive for debian-12", "deploy", vllm_install_source="release")
    packages = openvino.FOLDER / "venv/lib/python3.11/site-packages"
    podman("cp", str(packages), f"{container}:/opt/ovms/packages")
    podman("cp", str(STANDIN), f"{container}:/opt/ovms/standin.py")
    script = '#!/bin/sh\nPYTHONPATH=/opt/ovms/packages exec /usr/bin/python3 /opt/ovms/standin.py "$@"\n'
    host.check_output("printf %%s %s >/opt/ovms/bin/ovms && chmod -R a+rX,a+x /opt/ovms", script)
    with ops.changing_nothing(HOST):
        ops.play("deploy", "--check", "--diff")
    assert "itself has not been run" in " ".join(ops.play("deploy").output.split())
    assert ops.play("deploy").changed == {HOST: 0}
    assert "Paris" in traffic.ask(API, SERVED, QUESTION, 16)
    assert [name.partition("-")[0] for name in host.file("/opt/cpuserve/runtimes").listdir()] == ["ovms"]


def test_requests_are_bounded_and_memory_is_under_the_plan(ops):
    length = ops.plan_on(HOST)["services"]["default"]["max_model_len"]
    assert traffic.ask(API, SERVED, traffic.say("word " * (length - 100)), 2) is not None
    with pytest.raises(openai.BadRequestError) as refused:
        traffic.ask(API, SERVED, traffic.say("word " * length))
    assert f"max length: {length}" in refused.value.response.text
    with pytest.raises(openai.APIStatusError, match="413"):
        traffic.ask(API, SERVED, traffic.say("word " * 500_000))
    assert len(traffic.burst(API, SERVED, 16, 8)) == 16
    ops.play("status")
    for replica in ops.report("status.json")["hosts"][HOST]["services"]["default"]["replicas"].values():
        print(f"\nMemory: {replica['memory_bytes'] >> 20} of {replica['planned_memory_bytes'] >> 20} MiB.")
        assert replica["memory_bytes"] < replica["planned_memory_bytes"]


def test_a_change_a_failed_change_and_a_rollback_fail_no_request(ops):
    with traffic.steady_load(API, SERVED, 2, at_least=10) as (answers, failures):
        ops.play("deploy", vllm_kv_cache_dtype="u8")
        ops.fail("unrecognized arguments: --nonsense", "deploy", vllm_extra_args=["--nonsense"])
        ops.play("rollback", vllm_kv_cache_dtype="u8")
    print(f"\n{answers.total()} answered, {failures.total()} failed.")
    assert (failures, ops.plan_on(HOST)["services"]["default"]["kv_cache_dtype"]) == ({}, "auto")


def test_removal_leaves_the_operators_own_installation(ops):
    ops.play("remove", vllm_allow_downtime=True)
    assert [ops.host(HOST).file(path).exists for path in ("/opt/cpuserve", "/opt/ovms/bin/ovms")] == [False, True]
