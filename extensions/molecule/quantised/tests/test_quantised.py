"""Real quantised checkpoints, and weights that are quantised as they load, on real vLLM."""

import re
import subprocess

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._host.facts import read_host
from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from lab import BUILD, CHAT_MODEL, ROOT
from lab.containers import podman
from lab.engine import VENV, install_engine
from support import traffic

FOLDER = BUILD / "quantised"


@pytest.fixture(scope="module")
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


@pytest.mark.usefixtures("_checkpoints")
def test_int8_weights_and_activations(ops):
    deploy_and_ask(ops, "w8a8")


@pytest.mark.usefixtures("_checkpoints")
def test_int4_is_served_where_the_cpu_has_a_kernel_and_refused_elsewhere(ops):
    if read_host()["isa"] in ("avx512", "amx"):
        deploy_and_ask(ops, "gptq")
    else:
        ops.fail("cannot run here", "deploy", vllm_model="/srv/models/gptq")


def test_an_ordinary_checkpoint_in_int8_with_a_draft_model(ops):
    model, host = "HuggingFaceTB/SmolLM2-360M-Instruct", ops.host("quantised")
    given = {"vllm_model": model, "vllm_weight_format": "int8", "vllm_speculation": CHAT_MODEL}
    given["vllm_enforce_eager"] = True
    report = re.search(
        r"mean KL divergence of ([\d.]+).*?The limit", " ".join(ops.play("deploy", **given).output.split())
    )
    print(f"\n{report[0]}")
    assert 0 < float(report[1]) < 0.02
    api = traffic.client(f"http://127.0.0.1:{ops.bench.variables['vllm_port']}")
    for sampling in ({"temperature": 0}, {"temperature": 0.7, "top_p": 0.01}):
        assert "France is Paris" in traffic.ask(
            api, model, traffic.say("What is the capital of France?"), 16, **sampling
        )
    metrics = Endpoint.local(ops.instances("quantised")[0]["port"]).request("/metrics")[1]
    assert float(re.search(r"^vllm:spec_decode_num_accepted_tokens_total\S* (\S+)", metrics, re.M)[1]) > 0
    again = ops.play("deploy", **given)
    assert (again.changed, "divergence" in again.output) == ({"quantised": 0}, False)
    ops.play("status", vllm_verify_models=True, **given)
    assert len(host.file("/var/lib/cpuserve/models").listdir()) == 2
