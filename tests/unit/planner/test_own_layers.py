"""Which layers go to our kernels, on each kind of CPU."""

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.speed.weight_format import trial_arguments
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.support.layers import VARIABLE
from lab import shapes
from support.planning import GIB, host, instance, model, refusal, service
from support.setups import AWQ, FP8_BLOCK, INT4, W8A8, compressed, quantised

CPUS = {
    "avx2": host(isa="avx2", cpu_flags=["avx2"]),
    "avx512": host(isa="avx512"),
    "zen4": host(isa="avx512", native_bf16=True),
    "amx": host(),
    "arm": host(isa="sve", native_bf16=True),
    "arm-without-bf16": host(isa="neon", cpu_flags=["asimd", "asimddp"]),
}
# What each needs of ours without AMX.
WANTED = {
    "gpt-oss-20b": (quantised({"quant_method": "mxfp4"}, shapes.GPT_OSS_20B), {"mxfp4_experts"}),
    "qwen3-30b-awq": (quantised(AWQ, shapes.QWEN3_30B), {"w4a16_linear", "w4a16_experts"}),
    "qwen3-30b-fp8": (quantised(FP8_BLOCK, shapes.QWEN3_30B), {"fp8_linear", "fp8_experts"}),
    "llama-8b-awq": (quantised(AWQ, shapes.EIGHT_B), {"w4a16_linear"}),
}


def own_layers(cpu, served, **options):
    return set(instance(CPUS[cpu], served, **options).env.get(VARIABLE, "").split(",")) - {""}


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("config", "needed"), WANTED.values(), ids=WANTED)
def test_the_checkpoints_that_people_want_are_planned_everywhere(cpu, config, needed):
    expected = set() if cpu == "amx" else needed if cpu.startswith("arm") else needed | {"attention"}
    assert own_layers(cpu, model(config)) == expected


@pytest.mark.parametrize("cpu", CPUS)
def test_the_published_gpt_oss_keeps_its_4_bits(data, cpu):
    served = describe(Folder(str(data / "models/openai--gpt-oss-20b")))
    assert 12 * GIB < instance(CPUS[cpu], served).ranks[0].weights_bytes < 15 * GIB


@pytest.mark.parametrize(
    ("cpu", "config", "options", "expected"),
    [
        ("avx2", shapes.EXPERTS, {}, {"attention", "experts"}),
        ("zen4", shapes.EXPERTS, {}, {"attention", "experts"}),
        ("amx", shapes.EXPERTS, {}, set()),
        ("arm", shapes.EXPERTS, {}, set()),
        ("amx", shapes.EXPERTS, {"weight_format": "int8"}, {"experts"}),
        ("zen4", shapes.EXPERTS, {"weight_format": "native"}, set()),
        ("zen4", shapes.EXPERTS, {"dtype": "float32"}, set()),
        ("zen4", shapes.EXPERTS, {"version": "0.33.0"}, set()),
        ("zen4", shapes.EXPERTS, {"extra_args": ["--enable-expert-parallel"]}, {"attention"}),
        ("avx2", quantised(W8A8), {}, {"attention", "w8a8_linear"}),
        ("avx512", quantised(W8A8, shapes.EXPERTS), {}, {"attention", "w8a8_experts"}),
        ("arm", quantised(W8A8, shapes.EXPERTS), {}, set()),
        ("zen4", shapes.ENCODER, {}, set()),
        ("avx512", quantised(W8A8, shapes.EXPERTS), {"dtype": "float32"}, {"w8a8_experts"}),
    ],
)
def test_vllm_keeps_a_layer_where_it_is_good_or_is_asked_for(cpu, config, options, expected):
    assert own_layers(cpu, model(config), **options) == expected


@pytest.mark.parametrize("cpu", sorted(set(CPUS) - {"amx"}))
def test_w8a8_with_adapters_needs_our_kernel(cpu):
    served, adapted = model(quantised(W8A8)), {"extra_args": ["--enable-lora"]}
    assert "w8a8_linear" in own_layers(cpu, served, **adapted)
    assert "cannot take adapters" in refusal(CPUS[cpu], served, weight_format="native", **adapted).text
    assert own_layers("amx", served, **adapted) == own_layers(cpu, served, version="0.36.0", **adapted) == set()


@pytest.mark.parametrize("group", [16, 96])
def test_groups_that_our_kernels_cannot_hold_are_refused(group):
    served = model(quantised(compressed((INT4 | {"group_size": group}, None))))
    assert "INT4 weights needs" in refusal(CPUS["avx2"], served).text


def test_experts_without_a_gate_are_refused_on_a_version_that_we_do_not_know():
    served = model(shapes.MAMBA_HYBRID | {"n_routed_experts": 8, "hybrid_override_pattern": "MEM*ME"})
    assert "without a gate" in refusal(CPUS["amx"], served, version="0.34.0").text


def test_a_refusal_says_what_keeps_our_kernels_out():
    text = refusal(CPUS["avx2"], model(quantised(AWQ)), weight_format="native").text
    assert "Ours is not used, because vllm_weight_format asks for native" in text


def test_vllms_other_method_for_4_bit_experts_would_pass_ours_by():
    served = model(quantised(AWQ, shapes.EXPERTS))
    assert (
        "moe_wna16 asks for vLLM's own" in refusal(CPUS["avx2"], served, extra_args=["--quantization=moe_wna16"]).text
    )


def test_a_checkpoints_kernels_are_tried_before_the_host_is_touched():
    planned = service(CPUS["avx2"], model(quantised(AWQ, shapes.EXPERTS)))
    assert trial_arguments(planned, "/srv/m")[2:] == ["w4a16", "/srv/m"]
