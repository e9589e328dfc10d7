"""The planner serves an engine that it has never heard of, with nothing of vLLM in the plan."""

import json

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.registry import engine_of, find_engine
from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.allocation import CacheLayout, Footprint
from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.engine import (
    Kernels,
    Launch,
    Overheads,
    Parsers,
    Setup,
    Splits,
)
from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.planner import plan_host
from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.resolved_settings import (
    RequestedValues,
    ResolvedSettings,
)
from support.planning import EIGHT_B, GIB, SEVENTY_B, Refusal, host, service

MIB = 1 << 20


class Pages(CacheLayout):
    def request_blocks(self, tokens, _batch_tokens):
        return -(-tokens // self.block_size)

    def prefix_blocks(self, tokens):
        return tokens // self.block_size


class AbacusSetup(Setup):
    def weight_format(self, _dtype):
        return "int8"

    def splits(self):
        return Splits([1, 2], "its two rods")

    def cache_layout(self, _dtype, parallel):
        return Pages(self.block_size, MIB // parallel, reserved_blocks=0)

    def batch_tokens(self, length, _parallel):
        return length

    def footprint(self, shape, _dtype, _length, _requests):
        return Footprint(weights=self.resolved.model.parameters // shape.parallel, runtime=GIB)

    def review(self, _service, _machine):
        self.resolved.explain("dtype", "rule", "Beads are whole numbers.")

    def advice(self, _service):
        yield "wooden", "Keep it dry."

    def launch(self, service, replica):
        args = [f"listen={replica.port}", f"slots={replica.max_requests}", f"beads={service.kv_bytes}"]
        return Launch(args, {"ABACUS_RODS": str(len(replica.placements)), "ABACUS_TOKEN": "hush"}, 0, 60)


class Abacus:
    """One byte for each weight, on any CPU but Arm. Its one extra argument is slots=N."""

    name, title, default_block_size = "abacus", "Abacus", 10
    number_formats = ({},)

    def version(self, _vllm_version):
        return "1"

    def check_host(self, machine):
        if machine.arch == "aarch64":
            raise Refusal("unsupported_cpu", "Abacus does not run on Arm.")

    def set_up(self, request):
        resolved = ResolvedSettings(
            name=request.name,
            settings=request.settings,
            model=request.model,
            host=request.host,
            traffic=request.traffic("generate"),
            spellings={"max_num_seqs": "slots"},
        )
        slots = [int(word.removeprefix("slots=")) for word in request.settings.extra_args]
        resolved.gather(request, [], RequestedValues(max_num_seqs=slots[0] if slots else None))
        return AbacusSetup(
            resolved,
            dtype="int8",
            try_float32=False,
            kv_cache_dtype="auto",
            block_size=self.default_block_size,
            prefix_caching=resolved.requested.prefix_caching is not False,
            eager=True,
            max_model_len=resolved.requested.max_model_len or 2000,
            api="completion",
            speculation="off",
            takes_media=False,
            packages=[],
            parsers=Parsers(None, None),
            cache_is_exact=True,
        )

    def version_advice(self, _version):
        return iter(())

    def interface(self, api):
        return {"routes": [f"/{api}"]}

    def kernels(self, _host, _cpu, _model, _dtype, _weight_format, _eager):
        return Kernels("beads", 8, 8, 1, 1, None, overhead_seconds=Overheads(1, 0, 0), exchange_bytes_per_second=1e9)

    def step_tokens(self, service):
        return service["max_model_len"]


def planned(machine=None, model=EIGHT_B, **options):
    return plan_host(lambda _name: Abacus(), {"host": machine or host(), "model": model, **options})


def test_the_engine_decides_weights_blocks_and_the_command():
    plan = planned(host(nodes=2), kv_cache_space=4, extra_args=["slots=7"], caching_mode="baseline")
    found = plan["services"]["default"]
    assert (found["engine"], found["interface"], found["prefix_caching"]) == (
        "abacus",
        {"routes": ["/completion"]},
        False,
    )
    assert [replica["numa_nodes"] for replica in found["instances"]] == [[0], [1]]
    first = found["instances"][0]
    assert first["args"] == [f"listen={first['port']}", "slots=7", f"beads={2 * GIB}"]
    assert (first["kv_blocks"], first["memory_bytes"]) == (2048, EIGHT_B["parameters"] + 3 * GIB)
    assert found["reasons"]["max_requests"]["text"] == "Set by the extra slots."
    assert [warning["code"] for warning in plan["warnings"]] == ["wooden"]
    assert "vllm" not in json.dumps(plan).lower().replace("vllm_kv_cache_space", "")


def test_the_engines_own_overhead_is_in_the_predicted_speed():
    assert 1000 < planned()["services"]["default"]["speed"]["levels"][0]["per_token_ms"] < 1200


def test_any_engines_secrets_stay_out_of_the_plan():
    (replica,) = planned()["services"]["default"]["instances"]
    assert (replica["env"], replica["secret_env"]) == ({"ABACUS_RODS": "1"}, ["ABACUS_TOKEN"])


def test_a_model_too_large_for_a_node_is_split_as_the_engine_allows():
    assert planned(host(100, nodes=2), SEVENTY_B)["services"]["default"]["tensor_parallel_size"] == 2


@pytest.mark.parametrize(
    ("options", "words", "suggestion"),
    [
        ({"machine": host(isa="neon")}, "Abacus does not run on Arm", []),
        ({"tensor_parallel_size": 4}, "with its two rods, splits only into 1, 2", [{"tensor_parallel_size": 2}]),
        ({"block_size": 128}, "Abacus forces a block size of 10", [{"block_size": 10}]),
        ({"kv_cache_space": 60}, "does not fit", [{"kv_cache_space": "50GiB"}]),
    ],
)
def test_refusals_and_their_suggestions_follow_the_engine(options, words, suggestion):
    with pytest.raises(Refusal, match=words) as caught:
        planned(**options)
    assert caught.value.suggestions[:1] == suggestion


def test_a_plan_names_its_engine():
    stored = service()
    assert stored["engine"] == "vllm"
    assert engine_of(stored) is find_engine("vllm")
    with pytest.raises(Refusal, match="Did you mean vllm"):
        engine_of(stored | {"engine": "vlm"})
