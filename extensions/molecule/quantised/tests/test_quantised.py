"""Real quantised checkpoints on real vLLM, with the default settings."""

import subprocess

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._host.facts import read_host
from lab import BUILD, CHAT_MODEL, ROOT
from lab.containers import podman
from lab.engine import VENV, install_engine
from support import traffic

FOLDER = BUILD / "quantised"


@pytest.fixture(scope="module", autouse=True)
def _checkpoints(ops):
    install_engine()
    subprocess.run([VENV / "bin/python", "-P", ROOT / "tests/lab/quantise.py", CHAT_MODEL, FOLDER], check=True)
    podman("cp", str(FOLDER), f"{ops.bench.containers[0].podman_name}:/srv/models")
    ops.host("quantised").check_output("chmod -R o+rX /srv/models")


def deploy_and_ask(ops, name):
    ops.play("deploy", vllm_model=f"/srv/models/{name}")
    api = traffic.client(f"http://127.0.0.1:{ops.bench.variables['vllm_port']}")
    answer = traffic.ask(api, name, traffic.say("What is the capital of France?"), 16, temperature=0)
    ops.play("status", vllm_model=f"/srv/models/{name}")
    replica = ops.report("status.json")["hosts"]["quantised"]["services"]["default"]["replicas"]["default-0"]
    used, planned = replica["memory_bytes"], replica["planned_memory_bytes"]
    print(f"\n{name}: {answer!r}, in {used >> 20} MiB of {planned >> 20} planned.")
    assert ("Paris" in answer, used < planned) == (True, True)


def test_int8_weights_and_activations(ops):
    deploy_and_ask(ops, "w8a8")


def test_int4_is_served_where_the_cpu_has_a_kernel_and_refused_elsewhere(ops):
    if read_host()["isa"] in ("avx512", "amx"):
        deploy_and_ask(ops, "gptq")
    else:
        ops.fail("cannot run here", "deploy", vllm_model="/srv/models/gptq")
