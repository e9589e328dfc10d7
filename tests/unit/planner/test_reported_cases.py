"""Set-ups after public reports: each kind on a small input of our own, and the reports' own where they are at hand."""

import json
import re

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from lab import DATA, shapes
from support.data import needs
from support.planning import GIB, SMALL, Refusal, codes, host, instance, model, plan, refusal

EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
INT8 = {"num_bits": 8, "type": "int", "symmetric": True, "strategy": "channel"}
W8A8 = {"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": INT8, "input_activations": INT8}}}
# The words of each one's refusal, or None if it is to be planned.
REPORTED = {
    "bound-lfm2-moe": None,
    "experts-clamped": None,
    "experts-gelu-int8": None,
    "gpu-only-kimi-linear": "no CPU kernels",
    "gpu-only-minimax-m3": "no CPU kernels",
    "mla-off-length": "VLLM_MLA_DISABLE",
    "name-xeon-6761p": None,
    "one-core-sockets": "sockets is 8",
    "route-jina-reranker": r"^(?!.*/pooling).*neither size nor prove",
    "threads-as-cores": "has 192",
}


@needs("reports")
@pytest.mark.parametrize(("name", "words"), REPORTED.items())
def test_a_reported_case(name, words):
    case = json.loads((DATA / "reports" / name / "case.json").read_text())
    served = describe(Folder(str(DATA / "reports" / name / case["model"])))
    if words:
        assert re.search(words, refusal(case["host"], served, **case["options"]).text)
    else:
        assert plan(case["host"], served, **case["options"]).host.isa == "amx"


@pytest.mark.parametrize(
    "name", ["JambaForCausalLM", "FalconMambaForCausalLM", "OlmoHybridForCausalLM", "KimiLinearForCausalLM"]
)
def test_an_architecture_with_no_cpu_kernels_is_refused(name):
    assert "no CPU kernels" in refusal(None, model(shapes.SMALL, architectures=[name])).text


def test_tritons_kernels_get_a_warning_where_the_version_brings_triton():
    assert "no_cpu_kernel" in codes(
        None, model(shapes.SMALL, architectures=["OlmoHybridForCausalLM"]), version="0.36.0"
    )


def test_experts_whose_activation_vllm_lacks_need_our_kernels():
    gemma = shapes.SMALL | EXPERTS | {"model_type": "gemma4_text", "architectures": ["Gemma4ForCausalLM"]}
    assert plan(None, model(gemma))
    assert plan(host(isa="sve", native_bf16=True), model(gemma, quantization_config=W8A8))
    assert instance(None, model(gemma, quantization_config=W8A8)).env["CPUSERVE_KERNELS"] == "w8a8_experts"
    assert "gelu_tanh" in refusal(None, model(gemma, quantization_config=W8A8), weight_format="native").text
    step = shapes.SMALL | EXPERTS | {"model_type": "step3p5", "architectures": ["Step3p5ForCausalLM"]}
    assert "CPUSERVE_KERNELS" not in instance(None, model(step, swiglu_limits=[0, 0])).env
    assert instance(None, model(step, swiglu_limits=[0, 7.0])).env["CPUSERVE_KERNELS"] == "experts"
    assert "swiglustep" in refusal(None, model(step, swiglu_limits=[0, 7.0]), weight_format="native").text


def test_a_convolution_keeps_no_keys():
    config = shapes.SMALL | {"model_type": "lfm2", "architectures": ["Lfm2ForCausalLM"], "conv_L_cache": 3}
    config |= {"num_hidden_layers": 4}
    for spelling in ({"layer_types": ["conv", "conv", "full_attention", "conv"]}, {"full_attn_idxs": [2]}):
        found = model(config | spelling)
        assert [cache["layers"] for cache in found["caches"]] == [1]
        assert found["recurrent_state"]["conv_elements"] == 2 * config["hidden_size"]


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"cpu_model": "EPYC 9554", "sockets": 1, "physical_cores": 128}, "has 64 in 1 socket"),
        ({"cpu_model": "m7i.8xlarge", "physical_cores": 32}, "has 16"),
        ({"arch": "x86_64", "isa": "avx2", "sockets": 16, "physical_cores": 16}, "Leave sockets out"),
    ],
)
def test_numbers_that_the_machine_cannot_have_are_named(facts, words):
    with pytest.raises(Refusal, match=words):
        plan(facts | {"memory_bytes": "64GiB"})


def test_a_refusal_lists_every_wrong_flag():
    text = refusal(extra_args=["--swap-space=4", "--port=1", "--seed=x", "--block-size=y"]).text
    assert [word for word in ("--swap-space", "--port", "--seed", "block_size") if word not in text] == []
    text = refusal(extra_args=["--tokenizer=a/b", "--enable-sleep-mode", "--enable-log-outputs"]).text
    assert [word for word in ("--tokenizer", "--enable-sleep-mode", "--enable-log-outputs") if word not in text] == []


def test_each_team_has_room_for_its_own_copy_of_a_shared_prefix():
    manual = {
        "workload": "manual",
        "custom_workloads": {"manual": {"isl": 8300, "osl": 20, "shared_prefix_tokens": 8192}},
    }
    alone, five = (instance(teams=teams, concurrency=8, **manual).kv_cache_bytes for teams in (1, 5))
    # The prefix takes 1 GiB.
    assert alone < 5 * GIB < five
    assert plan(None, SMALL, teams=5) == plan(None, SMALL)
