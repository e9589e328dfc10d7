"""What one model's weights take on one rank, in each weight format."""

from __future__ import annotations

from typing import NamedTuple

from .....module_utils._contracts.plan import WeightFormat
from ...._base.units import MIB, ceil_div
from ...._settings.host import Host
from ...._settings.model import Model

PACKED_BYTES = {"float16": 2, "int8": 1}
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


def rank_weights(model: Model, host: Host, element: int, weight_format: WeightFormat, parallel: int) -> Weights:
    embedding = model.vocab_size * model.hidden_size
    head = embedding if model.task == "generate" else 0
    widest_layer = 2 * model.feed_forward_size * model.hidden_size
    as_loaded = model.float_parameters * element + model.quantized_bytes
    if weight_format == "native":
        repacks = element == 4 or bool(model.quantization) or not host.lacks_16_bit_kernels
        # The output layer is repacked for the matrix kernels, so a tied embedding is held twice.
        repacked = head * element if repacks and model.tied_embeddings else 0
        # Repacking frees the largest matrix's first copy, and tcmalloc keeps what is freed.
        leftover = max(head, widest_layer) * element if repacks else 0
        return Weights(ceil_div(as_loaded + repacked, parallel), ceil_div(leftover, parallel), 0)
    packed = PACKED_BYTES[weight_format]
    # vLLM keeps the output layer's first copy, tied or not.
    serving = as_loaded - _linear_weights(model, embedding) * (element - packed) + head * packed
    # A layer's first copy is freed only once its second is whole.
    scratch = max(COMPILING, widest_layer * packed // parallel + PART_ELEMENTS * PACKING_BYTES)
    return Weights(ceil_div(serving, parallel), 0, max(0, as_loaded - serving) // parallel + scratch)


def _linear_weights(model: Model, embedding: int) -> int:
    """A model may have other large tables, so no more are counted than its layers could hold."""
    body = model.float_parameters - embedding * (1 if model.tied_embeddings else 2)
    layer = 3 * model.feed_forward_size * model.hidden_size + 4 * model.hidden_size**2
    return 0 if model.experts else max(0, min(body, model.layers * layer))
