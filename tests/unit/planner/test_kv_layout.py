import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from lab import shapes
from support.data import cases
from support.planning import codes, host, instance, model, refusal, service
from support.setups import NATIVE

SKYLAKE = host(24, 2, "avx512")
FP8 = {"quant_method": "fp8"}
AWQ = {"quant_method": "awq", "bits": 4}


# The right-hand values are real vLLM's, from `make oracle`.
@pytest.mark.parametrize(
    ("config", "options", "block_size", "blocks"),
    [
        (shapes.MHA, {}, 128, 2048),
        (shapes.MQA, {}, 128, 8192),
        (shapes.MHA, {"dtype": "float32"}, 128, 1024),
        (shapes.MHA, {"kv_cache_dtype": "fp8"}, 128, 4096),
        (shapes.INTERLEAVED, {}, 128, 8192),
        (shapes.UNEQUAL_PAGES, {}, 128, 4096),
        (shapes.LATENT, {}, 16, 14563),
        (shapes.LINEAR_HYBRID, {}, 640, 1638),
        (shapes.MAMBA_HYBRID, {}, 1152, 1820),
    ],
)
def test_blocks_in_one_gib(config, options, block_size, blocks):
    planned = service(host(isa="avx512", native_bf16=True), model(config), kv_cache_space=1, **options)
    assert (planned.block_size, planned.instances[0].kv_blocks) == (block_size, blocks)
    assert f"--block-size={block_size}" in planned.instances[0].args


@pytest.mark.parametrize(
    ("config", "blocks"), [(shapes.SLIDING, 17), (shapes.LINEAR_HYBRID, 4 + 3 * 2), (shapes.MAMBA_HYBRID, 2 + 3 * 3)]
)
def test_blocks_of_the_longest_request(config, blocks):
    assert service(served=model(config)).longest_request_blocks == blocks


def test_recurrent_state_is_16_bit_without_avx512_bf16():
    assert service(SKYLAKE, model(shapes.LINEAR_HYBRID)).block_size == 384


def test_ranks_split_heads_but_each_holds_the_whole_latent():
    def blocks(config, size):
        return instance(
            host(nodes=4), model(config), tensor_parallel_size=size, replicas=1, kv_cache_space=size
        ).kv_blocks

    assert [blocks(shapes.TINY, size) for size in (1, 2, 4)] == [4096, 8192, 8192]
    assert blocks(shapes.LATENT, 1) == blocks(shapes.LATENT, 2)


def test_a_forced_block_size_is_never_silent():
    latent = model(shapes.LATENT)
    assert refusal(SKYLAKE, latent, block_size=128).suggestions == [{"block_size": 16}]
    assert "block_size_forced" in codes(SKYLAKE, latent, extra_args=["--block-size=128"])
    assert (service(served=latent).block_size, service(served=latent).prefix_caching) == (128, True)


def test_a_block_size_of_100_is_refused():
    refused = refusal(block_size=100)
    assert "100, from vllm_block_size, is not a multiple of 32" in refused.text
    assert refused.suggestions == [{"block_size": 128}, {"block_size": 96}]


@pytest.mark.parametrize(
    ("isa", "changes", "options", "words"),
    [
        ("avx2", {}, {"kv_cache_dtype": "fp8"}, "needs AVX-512"),
        ("sve", {}, {"kv_cache_dtype": "fp8"}, "needs AVX-512"),
        ("amx", {"head_dim": 80}, {"kv_cache_dtype": "fp8"}, "multiple of 32"),
        ("amx", shapes.LATENT, {"kv_cache_dtype": "fp8"}, "latent"),
        ("avx512", {"quantization_config": FP8}, NATIVE, "FP8 weights needs AMX"),
        ("avx2", {"quantization_config": AWQ}, NATIVE, "INT4 weights"),
        ("neon", {"quantization_config": AWQ}, NATIVE, "INT4 weights"),
        ("amx", {"quantization_config": {"quant_method": "bitsandbytes"}}, {}, "does not load bitsandbytes"),
        (
            "amx",
            shapes.MAMBA_HYBRID | {"n_routed_experts": 8, "hybrid_override_pattern": "MEM*ME"},
            NATIVE,
            "without a gate",
        ),
        ("amx", shapes.LATENT | {"index_topk": 2048}, {}, "sparse attention"),
        ("amx", {"head_dim": 48}, {}, "head size is 48"),
        ("amx", shapes.INTERLEAVED, {"dtype": "float16"}, "refuses float16"),
        ("rvv", {}, {"prefix_caching": True}, "no prefix caching on RISC-V"),
        ("none", {}, {}, "no AVX2"),
    ],
)
def test_what_the_cpu_back_end_cannot_run(isa, changes, options, words):
    assert words in refusal(host(isa=isa), model(shapes.TINY | changes), **options).text


def test_quantised_weights_shrink_and_the_cache_does_not():
    plain, packed = (instance(served=model(shapes.EIGHT_B, quantization_config=scheme)) for scheme in (None, FP8))
    assert packed.ranks[0].weights_bytes < 0.6 * plain.ranks[0].weights_bytes
    assert packed.kv_blocks == plain.kv_blocks


def test_risc_v_computes_a_prompt_in_one_piece():
    planned = instance(host(isa="rvv"), workload="rag")
    assert {"--no-enable-prefix-caching", "--max-num-batched-tokens=8192"} <= set(planned.args)
    assert planned.ranks[0].runtime_bytes > instance(workload="rag").ranks[0].runtime_bytes


def test_an_unknown_architecture_is_warned_of():
    unknown = model(shapes.TINY, model_type="novel")
    assert "kv_upper_bound" in codes(served=unknown)
    assert not service(served=unknown).kv_exact


@cases("engine", "cases")
def test_what_the_real_engine_allocated(data, name, expected):
    served = describe(Folder(str((data / "engine" / expected["config"]).parent)))
    options = {"extra_args": expected["flags"], "extra_env": expected["env"]}
    if not expected["started"]:
        assert refusal(SKYLAKE, served, **options, **NATIVE).code in (
            "unsupported_model",
            "block_size",
            "kv_cache_too_small",
        )
        return
    full_length = {"chat": {"isl": int(expected["flags"][expected["flags"].index("--max-model-len") + 1]), "osl": 0}}
    planned = service(SKYLAKE, served, custom_workloads=full_length, **options)
    assert (planned.block_size, planned.instances[0].kv_blocks) == (expected["block_size"], expected["num_gpu_blocks"])
    assert planned.prefix_caching == expected["enable_prefix_caching"]
    blocks_per_request = round(expected["num_gpu_blocks"] / expected["kv_cache_max_concurrency"])
    assert planned.kv_capacity_requests == (expected["num_gpu_blocks"] - 1) // blocks_per_request
