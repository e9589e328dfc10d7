"""What one model's weights take on one rank, in each weight format."""

from __future__ import annotations

from typing import NamedTuple

from .....module_utils._contracts.plan import WeightFormat
from ...._base.units import MIB, ceil_div
from ...._plan.engine import WeightBytes
from ...._plan.speed.work import shares_of
from ...._settings.host import Host
from ...._settings.model import Model

# In int4, each 32 weights share a scale of two bytes.
PACKED_BYTES = {"float16": 2, "int8": 1, "int4": 0.5 + 2 / 32}
# The kernels convert a matrix in parts of this many weights, and hold up to four float32 copies of one part.
PART_ELEMENTS, PACKING_BYTES = 1 << 22, 16
# Before that, the C++ compiler builds them.
COMPILING = 256 * MIB


class Weights(NamedTuple):
    serving: int
    # What the allocator keeps of the copies that were made while loading.
    leftover: int
    # Needed besides while loading, and given back before the KV cache is made.
    loading: int


class Conversion(NamedTuple):
    weight_format: WeightFormat
    # As support/layers.py names them.
    own_layers: list[str]
    # Whether each weight is converted as soon as it has been read.
    layer_by_layer: bool


def packed_bytes(weight_format: WeightFormat, model: Model) -> WeightBytes | None:
    """int4 leaves 8 bits to the output layer, to queries, keys and values, and in a mixture to all but the experts."""
    if weight_format == "native":
        return None
    packed = PACKED_BYTES[weight_format]
    widths = sum(one.layers * (model.attention_heads + 2 * one.kv_heads) * one.head_size for one in model.caches)
    body = max(1, _plain_weights(model, model.vocab_size * model.hidden_size)[0])
    kept = 1 if model.experts else min(1, widths * model.hidden_size / body)
    return WeightBytes(kept * max(1, packed) + (1 - kept) * packed, packed, max(1, packed))


def rank_weights(model: Model, host: Host, element: int, conversion: Conversion, parallel: int) -> Weights:
    embedding = model.vocab_size * model.hidden_size
    head = embedding if model.task == "generate" else 0
    widest_matrix = 2 * model.feed_forward_size * model.hidden_size
    as_loaded = model.float_parameters * element + model.quantized_bytes
    linear, experts = _plain_weights(model, embedding)
    experts *= "experts" in conversion.own_layers
    packed, groups = packed_bytes(conversion.weight_format, model), _groups(model, conversion.own_layers)
    # A matrix's first copy is freed only once its second is whole. All experts of a layer count as one.
    is_quantised = any("_" in name for name in conversion.own_layers)
    second_copy = (experts * (packed.experts if packed else 2) + model.quantized_bytes * is_quantised) / model.layers
    if packed is None:
        repacks = element == 4 or bool(model.quantization) or not host.lacks_16_bit_kernels
        # The output layer is repacked for the matrix kernels, so a tied embedding is held twice.
        serving = float(as_loaded + (head * element if repacks and model.tied_embeddings else 0))
        # Repacking frees the largest matrix's first copy, and tcmalloc keeps what is freed.
        leftover, unconverted = max(head, widest_matrix) * element if repacks else 0, 0.0
    else:
        # vLLM keeps the output layer's first copy, tied or not.
        serving = as_loaded - linear * (element - packed.dense) - experts * (element - packed.experts)
        serving, leftover = serving + head * packed.head, 0
        second_copy, unconverted = max(second_copy, widest_matrix * packed.dense), max(0, as_loaded - serving)
    if conversion.layer_by_layer:
        # A layer may lie in two files, and then waits while those between its parts are read.
        waiting = 1 if sum(file.path.endswith(".safetensors") for file in model.files) == 1 else 2
        unconverted = min(unconverted, waiting * (linear + experts) * element / model.layers)
    scratch = max(COMPILING, second_copy / parallel + PART_ELEMENTS * PACKING_BYTES) if second_copy else 0
    # Each group gets a byte for its zero, and its scale is loaded in four bytes, not two.
    loading = (unconverted + 2 * groups) / parallel + scratch
    return Weights(ceil_div(int(serving) + groups, parallel), ceil_div(leftover, parallel), int(loading))


def _plain_weights(model: Model, embedding: int) -> tuple[int, int]:
    """Those of linear layers and of experts. A model may have other large tables, so the first have a limit."""
    expert_share, _routed, towers = shares_of(model)
    tables = embedding * (1 if model.tied_embeddings else 2)
    is_plain = not model.quantization or model.quantization.plain_experts
    experts = int(max(0, model.parameters - tables - towers) * expert_share) if is_plain else 0
    layer = 3 * model.feed_forward_size * model.hidden_size + 4 * model.hidden_size**2
    return max(0, min(model.float_parameters - tables - experts, model.layers * layer)), experts


def _groups(model: Model, own_layers: list[str]) -> int:
    """Of 4-bit whole numbers that go to our kernels."""
    if not model.quantization or not any(name.startswith("w4a16") for name in own_layers):
        return 0
    return (
        2 * model.quantized_bytes // min(one.group_size or model.hidden_size for one in model.quantization.all_schemes)
    )
