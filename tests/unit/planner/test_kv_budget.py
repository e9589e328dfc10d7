import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from support.planning import EIGHT_B, ENCODER, GIB, SMALL, codes, host, instance, plan, refusal, service

BLOCK = 128 * 131072
GUIDE = [("chat", 2048, 16), ("rag", 8192, 32), ("code", 4096, 20), ("summarization", 4096, 16)]


@pytest.mark.parametrize(("workload", "length", "gib"), GUIDE)
@pytest.mark.parametrize("real", [False, True])
def test_the_64_gb_tier(request, real, workload, length, gib):
    served = (
        describe(Folder(str(request.getfixturevalue("data") / "models/meta-llama--Llama-3.1-8B"))) if real else EIGHT_B
    )
    by_hand = {"arch": "x86_64", "isa": "amx", "physical_cores": 32, "memory_bytes": 62 * GIB}
    planned = instance(by_hand, served, workload=workload)
    assert planned.env["VLLM_CPU_KVCACHE_SPACE"] == str(gib)
    assert {f"--max-model-len={length}", "--block-size=128", "--dtype=bfloat16"} <= set(planned.args)


@pytest.mark.parametrize("workload", ["chat", "rag", "code", "summarization", "long_context"])
@pytest.mark.parametrize(
    ("tier", "low", "high"), [(16, 4, 6), (32, 8, 12), (64, 16, 32), (128, 40, 60), (256, 64, 100)]
)
def test_every_tier_lands_in_its_range(tier, low, high, workload):
    result = plan(host(tier * 0.97), SMALL if tier == 16 else EIGHT_B, workload=workload)
    assert result.tier == tier
    assert low * GIB <= result.services["default"].instances[0].kv_cache_bytes <= high * GIB


@pytest.mark.parametrize(("gib", "tier"), [(14.3, None), (14.5, 16), (57.5, 32), (57.7, 64), (2000, 256)])
def test_a_tier_needs_nine_tenths_of_its_size(gib, tier):
    assert plan(host(gib), SMALL).tier == tier


def test_below_the_first_tier_a_quarter_of_ram():
    assert instance(host(10), SMALL).kv_cache_bytes == 2 * GIB


def test_the_formula_rounds_each_rank_up():
    # 50 requests of 8 blocks of 16 MiB are 6.25 GiB; x 1.25 is 7.8.
    assert instance(concurrency=50).kv_cache_bytes == 8 * GIB
    halves = service(host(126, nodes=2), concurrency=50).instances
    assert [(half.kv_cache_bytes, half.max_requests) for half in halves] == [(4 * GIB, 25)] * 2


def test_the_budgets_in_order_of_strength():
    workloads = {"custom_workloads": {"chat": {"kv_cache_space": "10GiB"}}}
    sizes = [
        instance(**workloads, **more).kv_cache_bytes
        for more in ({}, {"concurrency": 8}, {"concurrency": 8, "kv_cache_space": 3})
    ]
    assert sizes == [10 * GIB, 2 * GIB, 3 * GIB]


def test_a_tier_shrinks_to_whole_gib_but_an_exact_size_is_refused():
    assert instance(host(29), workload="rag").kv_cache_bytes == 8 * GIB
    assert "kv_shrunk" in codes(host(29), workload="rag")
    assert refusal(host(29), kv_cache_space=12).suggestions == [{"kv_cache_space": "8GiB"}]
    assert refusal(host(29), concurrency=500).suggestions == [{"concurrency": 51}]


def test_the_floor_is_one_request_and_the_null_block():
    planned = instance(max_model_len=131072)
    assert (planned.kv_cache_bytes, planned.kv_blocks) == (1025 * BLOCK, 1025)
    assert f"--kv-cache-memory-bytes={1025 * BLOCK}" in planned.args
    assert "VLLM_CPU_KVCACHE_SPACE" not in planned.env
    assert instance(kv_cache_space=f"{17 * BLOCK}B").kv_blocks == 17
    assert refusal(kv_cache_space=f"{17 * BLOCK - 1}B").code == "kv_cache_too_small"


@pytest.mark.parametrize("word", ["auto", -1, "-1"])
def test_auto_is_the_longest_that_fits(word):
    assert service(kv_cache_space=1, max_model_len=word).max_model_len == 63 * 128
    assert service(kv_cache_space=20, max_model_len=word).max_model_len == 131072


@pytest.mark.parametrize(
    ("typed", "mib"),
    [("16GiB", 16384), ("16 GB", 16384), ("16G", 16384), (16, 16384), ("512MiB", 512), ("1.5gib", 1536), (0.5, 512)],
)
def test_sizes_as_people_type_them(typed, mib):
    assert instance(kv_cache_space=typed).kv_cache_bytes == mib << 20


@pytest.mark.parametrize("typed", [0, -4, "1,5GiB", "lots", True, "16 GiBs", float("nan"), [16]])
def test_a_bad_size_is_quoted_back(typed):
    assert f"kv_cache_space is {typed!r}" in refusal(kv_cache_space=typed).text


def test_an_encoder_gets_no_cache_and_is_spared_vllms_free_memory_check():
    planned = instance(served=ENCODER)
    assert (planned.kv_cache_bytes, planned.kv_blocks) == (0, 0)
    assert "VLLM_CPU_KVCACHE_SPACE" not in planned.env
    assert [flag for flag in planned.args if "memory" in flag] == ["--gpu-memory-utilization=0.001"]


def test_max_requests_is_the_lesser_of_cache_and_cores():
    assert [instance(host(cores=cores)).max_requests for cores in (4, 32)] == [16, 31]
    assert instance(workload="rag", kv_cache_space=4).max_requests == 3


def test_a_shared_prefix_is_counted_once():
    shared = {"custom_workloads": {"w": {"isl": 2304, "osl": 256, "shared_prefix_tokens": 2048, "shared_prefixes": 2}}}
    # Of 255 usable blocks the prefixes take 32, and each request 4 more; unshared, a request takes 20.
    assert service(workload="w", kv_cache_space=4, **shared).kv_capacity_requests == 55
    assert service(workload="w", kv_cache_space=4, prefix_caching=False, **shared).kv_capacity_requests == 12
    assert instance(workload="w", concurrency=64, **shared).kv_cache_bytes == 6 * GIB


def test_turns_add_up_and_raise_the_length():
    planned = service(custom_workloads={"chat": {"turns": 4, "shared_prefix_tokens": 256}})
    assert (planned.request_tokens, planned.max_model_len) == (256 + 4 * 768, 6656)


def test_prefixes_that_can_never_hit_are_called_out():
    assert "prefix_too_short" in codes(custom_workloads={"chat": {"shared_prefix_tokens": 127}})
    assert "prefix_too_short" not in codes(custom_workloads={"chat": {"shared_prefix_tokens": 128}})
    assert "prefixes_evicted" in codes(custom_workloads={"chat": {"shared_prefix_tokens": 512, "shared_prefixes": 900}})


def test_block_waste_is_stated():
    planned = service(custom_workloads={"chat": {"isl": 100, "osl": 60}})
    assert planned.block_waste_tokens == 96
    assert "wastes 96 (37.5%)" in planned.reasons["block_size"].text
