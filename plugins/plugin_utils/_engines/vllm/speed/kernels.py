"""How much of a CPU's peak vLLM reaches, by number format. `make bench-published` fits the first constants."""

from __future__ import annotations

from typing import NamedTuple

from .....module_utils._contracts.plan import Service, WeightFormat
from ...._hardware.cpus import Cpu
from ...._plan.engine import Kernels, Overheads
from ...._settings.host import Host
from ...._settings.model import Model
from ...steps import planned_step_tokens
from ..support.layers import best_in_ours
from ..support.schemes import scheme_names
from .weights import packed_bytes


class Fitted(NamedTuple):
    # Of what a core can read, and of what the memory is rated for.
    core_draw: float = 0.92
    shared_draw: float = 0.91
    # Of the peak of vector instructions, and of AMX's tiles.
    vector_share: float = 0.65
    tile_share: float = 0.12
    layer_seconds: float = 0.00048


FITTED = Fitted()
STEP_SECONDS, REQUEST_SECONDS = 0.001, 0.00005
# The same in the calibration's trivial calls, fitted to the shapes of `make bench-prediction CASES=fitting`.
CALLS = Overheads(step=300, layer=50, request=60)
ROUTING_CALLS = 48
# Without compilation, Python calls each small operation.
EAGER_LAYER_FACTOR = 2
EXCHANGE_BYTES_PER_SECOND = 2.5e9
# Attention computes in float32 vectors, or in tiles, at this share of the rate of a plain product.
ATTENTION_SHARE, OWN_ATTENTION_SHARE = 0.6, 1.0
# Inputs must first be scaled and rounded.
INT8_SHARE = 0.8
# For a checkpoint of whole numbers, our kernels round each input in this many parts.
INPUT_PARTS = 2
# Of float32's rate, where a CPU lacks bfloat16 and vLLM computes in it all the same.
EMULATED_SHARE = {"avx2": 0.1, "avx512": 0.5}
# With AVX2 alone, vLLM's own int8 kernel reads its weights this much more slowly.
SLOW_INT8_DRAW = 0.025
# Little has been published on Arm or on quantised checkpoints, and nothing on experts.
DOUBT = 1.3


def kernels_for(host: Host, cpu: Cpu, model: Model, dtype: str, weight_format: WeightFormat, eager: bool) -> Kernels:
    family, fitted = cpu.family, FITTED
    float32 = family.float32 * fitted.vector_share
    has_tiles = host.isa == "amx" and dtype != "float32"
    ours = best_in_ours(host, model, dtype, weight_format)
    schemes = {name.partition("_")[0] for name in ours if "_" in name}
    is_w8a8 = "INT8 W8A8" in scheme_names(model) and not schemes
    if weight_format in ("int8", "int4") or "mxfp4" in schemes or (is_w8a8 and not has_tiles):
        operations = family.int8 * fitted.vector_share * INT8_SHARE
    elif schemes - {"fp8"}:
        operations = family.int8 * fitted.vector_share * INT8_SHARE / INPUT_PARTS
    elif (
        weight_format == "float16"
        or schemes
        or "experts" in ours
        or dtype == "float32"
        or (dtype == "float16" and host.arch == "aarch64")
    ):
        operations = float32
    elif has_tiles:
        operations = family.bfloat16 * fitted.tile_share * (2 * INT8_SHARE if is_w8a8 else 1)
    elif dtype == "bfloat16" and host.has_bf16:
        operations = (family.bfloat16 or family.float32) * fitted.vector_share
    else:
        operations = float32 * EMULATED_SHARE.get(str(host.isa), EMULATED_SHARE["avx2"])
    quantised = f" {model.quantization.method}" if model.quantization else ""
    layer_factor = EAGER_LAYER_FACTOR if eager else 1
    return Kernels(
        name=f"vllm {dtype if weight_format == 'native' else 'packed ' + weight_format}{quantised}",
        operations_per_cycle=operations,
        attention_per_cycle=(OWN_ATTENTION_SHARE if "attention" in ours else ATTENTION_SHARE)
        * (family.bfloat16 * fitted.tile_share if has_tiles else float32),
        core_draw=fitted.core_draw * (SLOW_INT8_DRAW if is_w8a8 and host.isa == "avx2" else 1),
        shared_draw=fitted.shared_draw,
        packed_bytes=None if model.quantization else packed_bytes(weight_format, model),
        overhead_seconds=Overheads(STEP_SECONDS, fitted.layer_seconds * layer_factor, REQUEST_SECONDS),
        overhead_calls=CALLS._replace(layer=CALLS.layer * layer_factor + ROUTING_CALLS * bool(model.experts)),
        exchange_bytes_per_second=EXCHANGE_BYTES_PER_SECOND,
        doubt=DOUBT if host.arch != "x86_64" or model.quantization or model.experts or model.recurrent_state else 1,
    )


def step_tokens(service: Service) -> int:
    return planned_step_tokens(service, "--max-num-batched-tokens")
