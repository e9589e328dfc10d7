"""Real quantised checkpoints, and weights that are quantised as they load, on real vLLM."""

import re

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from lab import BUILD, CHAT_MODEL, shapes
from lab.containers import podman
from lab.engine import add_tokenizer, downloaded, install_engine, on_its_python, random_checkpoint
from support import traffic

FOLDER = BUILD / "quantised"
MIXTURE = "ibm-granite/granite-3.1-1b-a400m-instruct"
CHECKPOINTS = {"w8a8": CHAT_MODEL, "gptq": CHAT_MODEL, "w4a16": MIXTURE, "fp8": MIXTURE, "mxfp4": None}
# In gpt-oss's own vocabulary: assistant<|channel|>final<|message|>Paris<|return|>
HARMONY_ANSWER = (173781, 200005, 17196, 200008, 72782, 200002)


def small_gpt_oss():
    """vLLM has that vocabulary and its chat format built in, so the tokenizer can be any."""
    config = shapes.SMALL_GPT_OSS | {"vocab_size": 201088, "eos_token_id": HARMONY_ANSWER[-1]}
    folder = random_checkpoint(FOLDER, config | {"tie_word_embeddings": False})
    on_its_python("fixed_answer.py", folder, *map(str, HARMONY_ANSWER))
    add_tokenizer(folder)
    return folder


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_is_served_as_it_is_published(ops, name):
    install_engine()
    on_its_python("quantise.py", downloaded(CHECKPOINTS[name]) if CHECKPOINTS[name] else small_gpt_oss(), FOLDER, name)
    ops.host("quantised").check_output("mkdir -p /srv/models")
    podman("cp", str(FOLDER / name), f"{ops.bench.containers[0].podman_name}:/srv/models/{name}")
    ops.host("quantised").check_output("chmod -R o+rX /srv/models")
    ops.play("deploy", vllm_model=f"/srv/models/{name}")
    api = traffic.client(f"http://127.0.0.1:{ops.bench.variables['vllm_port']}")
    answer = traffic.ask(api, name, traffic.say("What is the capital of France?"), 16, temperature=0)
    ops.play("status", vllm_model=f"/srv/models/{name}")
    replica = ops.report("status.json")["hosts"]["quantised"]["services"]["default"]["replicas"]["default-0"]
    used, planned = replica["memory_bytes"], replica["planned_memory_bytes"]
    print(f"\n{name}: {answer!r}, in {used >> 20} MiB of {planned >> 20} planned.")
    assert ("Paris" in answer, used < planned) == (True, True)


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
    # Asked as a question, this model is so near to declining that int8's rounding decides it.
    request = traffic.say("Name the capital of France.")
    for sampling in ({"temperature": 0}, {"temperature": 0.7, "top_p": 0.01}):
        assert "France is Paris" in traffic.ask(api, model, request, 16, **sampling)
    metrics = Endpoint.local(ops.instances("quantised")[0]["port"]).request("/metrics")[1]
    assert float(re.search(r"^vllm:spec_decode_num_accepted_tokens_total\S* (\S+)", metrics, re.M)[1]) > 0
    again = ops.play("deploy", **given)
    assert (again.changed, "divergence" in again.output) == ({"quantised": 0}, False)
    ops.play("status", vllm_verify_models=True, **given)
    assert len(host.file("/var/lib/cpuserve/models").listdir()) == 2
