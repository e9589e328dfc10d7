"""Which kernels a service gets, and what its weights then take."""

import ast

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.process.package import PACKAGE
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.speed import weight_format, weights
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.support import layers
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.service import Tuned
from lab import shapes
from support.planning import (
    EIGHT_B,
    ENCODER,
    GIB,
    SMALL,
    codes,
    host,
    instance,
    model,
    plan,
    plan_host,
    refusal,
    service,
)
from support.setups import W8A8, quantised

AVX2 = host(isa="avx2", cpu_flags=["avx2"])
EXPERTS, INT8_CHECKPOINT = model(shapes.EXPERTS), model(quantised(W8A8))


@pytest.mark.parametrize(
    ("machine", "served", "options", "chosen"),
    [
        (AVX2, SMALL, {}, ("bfloat16", "float16")),
        (AVX2, EIGHT_B, {"goal": "latency"}, ("bfloat16", "float16")),
        (host(isa="avx512"), EIGHT_B, {"weight_format": " Auto"}, ("bfloat16", "float16")),
        (AVX2, model(shapes.MAMBA_HYBRID), {}, ("bfloat16", "float16")),
        (AVX2, SMALL, {"dtype": "float32"}, ("float32", "native")),
        (AVX2, SMALL, {"version": "0.33.0"}, ("float32", "native")),
        (AVX2, ENCODER, {}, ("float32", "native")),
        (AVX2, ENCODER, {"weight_format": "FP16"}, ("bfloat16", "float16")),
        (AVX2, EXPERTS, {}, ("bfloat16", "float16")),
        (AVX2, INT8_CHECKPOINT, {}, ("bfloat16", "float16")),
        (host(isa="avx512", native_bf16=True), SMALL, {}, ("bfloat16", "native")),
        (host(isa="sve", native_bf16=True), SMALL, {}, ("bfloat16", "native")),
        (host(), SMALL, {"weight_format": "INT8"}, ("bfloat16", "int8")),
        (host(isa="sve", native_bf16=True), EXPERTS, {"weight_format": "int4"}, ("bfloat16", "int4")),
    ],
)
def test_the_choice(machine, served, options, chosen):
    planned = service(machine, served, **options)
    assert (planned.dtype, planned.weight_format) == chosen
    assert (weight_format.VARIABLE in planned.instances[0].env) == (chosen[1] != "native")
    assert "slow_dtype" not in codes(machine, served, **options)


def test_a_tuning_result_does_not_narrow_the_weights_of_a_service_that_was_given_float32():
    options, tuned = {"host": host(), "model": SMALL}, {"default": Tuned(weight_format="float16")}
    free, given = (plan_host(options | more, tuned=tuned).services["default"] for more in ({}, {"dtype": "float32"}))
    assert (free.weight_format, given.weight_format) == ("float16", "native")
    assert "because the dtype is float32" in given.reasons.weight_format.text


def test_only_the_planners_own_choice_may_fall_back():
    given = [instance(AVX2, weight_format=name).env[weight_format.VARIABLE] for name in ("auto", "float16", "int8")]
    assert given == ["float16,native", "float16", "int8"]


@pytest.mark.parametrize(
    ("machine", "served", "options", "words"),
    [
        (host(isa="rvv"), SMALL, {}, "this CPU is riscv64"),
        (host(isa="neon", cpu_flags=["asimd"]), SMALL, {}, "dot product instructions"),
        (AVX2, INT8_CHECKPOINT, {}, "quantised already"),
        (AVX2, SMALL, {"version": "0.35.0"}, "no plugin for vLLM 0.35.0"),
        (AVX2, ENCODER, {}, "only for a model that generates text"),
        (AVX2, EXPERTS, {"version": "0.33.0"}, "not on vLLM 0.33.0"),
        (AVX2, EXPERTS, {"extra_args": ["--enable-expert-parallel"]}, "--enable-expert-parallel"),
    ],
)
def test_a_format_that_cannot_be_had_is_refused(machine, served, options, words):
    refused = refusal(machine, served, weight_format="int8", **options)
    assert (words in refused.text, refused.suggestions) == (True, [{"weight_format": "auto"}])


def test_a_misspelt_format_and_our_own_variable_are_refused():
    assert "write auto, native, float16, int8 or int4" in refusal(weight_format="int2").text
    assert "use vllm_weight_format" in refusal(extra_env={weight_format.VARIABLE: "int8"}).text


def test_the_layers_shrink_and_need_no_room_in_16_bits_unless_another_loader_reads_them():
    def planned(name, cache, *flags):
        return instance(AVX2, weight_format=name, kv_cache_space=cache, extra_args=list(flags))

    embedding = 128256 * 4096
    body = EIGHT_B["parameters"] - 2 * embedding
    assert planned("float16", 1).ranks[0].weights_bytes == 2 * body + 6 * embedding
    assert planned("int8", 1).ranks[0].weights_bytes == body + 5 * embedding
    attention_inputs = 32 * (32 + 2 * 8) * 128 * 4096
    in_four_bits = (body - attention_inputs) * 4.5 / 8 + attention_inputs + 5 * embedding
    assert planned("int4", 1).ranks[0].weights_bytes == pytest.approx(in_four_bits, abs=8)
    whole_first = planned("int8", 1, "--load-format=dummy").memory_bytes
    assert planned("int8", 1).memory_bytes < 2 * EIGHT_B["parameters"] < whole_first - GIB
    assert planned("int8", 16).memory_bytes < planned("float16", 16).memory_bytes - 6 * GIB


@pytest.mark.parametrize(("gib", "shape", "name"), [(31, shapes.QWEN3_30B, "int4"), (125, shapes.SEVENTY_B, "int8")])
def test_a_model_fits_where_it_could_not_be_loaded_in_16_bits(gib, shape, name):
    machine = host(gib, 16, "avx2")
    assert service(machine, model(shape), weight_format=name).weight_format == name
    assert "does not fit" in refusal(machine, model(shape)).text


def test_the_room_for_loading_becomes_cache_and_the_accounts_add_up():
    tight = plan(host(19.5, 8, "avx2"), weight_format="int8", workload="long_context")
    (replica,), (node,) = tight.services["default"].instances, tight.nodes
    assert replica.kv_cache_bytes >= 6 * GIB
    assert node.weights_bytes + node.runtime_bytes + node.kv_cache_bytes == replica.memory_bytes == tight.memory_bytes


def test_an_int8_checkpoint_is_not_advised_where_it_crawls():
    assert "slow_quantization" in codes(AVX2, INT8_CHECKPOINT, weight_format="native")
    assert "slow_quantization" not in codes(AVX2, INT8_CHECKPOINT)
    assert "slow_quantization" not in codes(host(), INT8_CHECKPOINT)


@pytest.mark.parametrize(
    ("file", "name", "value"),
    [
        ("kernels/matrix.py", "PART_ELEMENTS", weights.PART_ELEMENTS),
        ("patches/kernels.py", "FORMAT_VARIABLE", weight_format.VARIABLE),
        ("patches/kernels.py", "LAYERS_VARIABLE", layers.VARIABLE),
    ],
)
def test_the_planner_and_the_plugin_agree(file, name, value):
    assignments = (
        node
        for node in ast.parse((PACKAGE / "src/cpuserve_vllm" / file).read_text()).body
        if isinstance(node, ast.Assign)
    )
    (stated,) = (node.value for node in assignments if ast.unparse(node.targets[0]) == name)
    assert eval(ast.unparse(stated)) == value
