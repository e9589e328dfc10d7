"""Plain linear layers, through the one function that chooses each one's kernel on a CPU.

This goes when that function has a kernel for 16-bit weights on CPUs without bfloat16, and can turn them into int8.
vLLM 0.35.0 keeps the function, but its embedding imports it by name before this can replace it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor
from vllm.model_executor.layers import utils
from vllm.model_executor.layers.linear import QKVParallelLinear, UnquantizedLinearMethod

from ..kernels.matrix import Format, Matrix, from_floats
from . import loading

FORMATS = {"float16": Format.FLOAT16, "int8": Format.ROTATED_INT8, "int4": Format.ROTATED_INT4}
# A narrower layer is too small to gain from rounding. One that routes tokens to experts is also too touchy for it.
NARROW_OUTPUTS = 256


def install(weight_format: str, has_experts: bool) -> None:
    def convert(layer: Any, remove_weight: bool) -> None:
        if not isinstance(getattr(layer, "cpu_linear", None), Matrix):
            layer.cpu_linear = matrix_for(layer, weight_format, has_experts)
            loading.release(*[layer.weight] * (remove_weight and is_projection(layer)))

    def convert_at_first_use(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Most models only look tokens up in their embedding, but some also use it as their output layer."""
        convert(layer, remove_weight=False)
        return layer.cpu_linear(x, weight, bias)

    def choose_kernel(layer: Any, remove_weight: bool) -> None:
        if type(layer).__name__ == "VocabParallelEmbedding":
            layer.cpu_linear = functools.partial(convert_at_first_use, layer)
        else:
            convert(layer, remove_weight)

    def convert_when_loaded(layer: Any) -> None:
        loading.when_loaded(layer.weight, lambda: convert(layer, True) if is_projection(layer) else None)

    choose_kernels_with(choose_kernel)
    if weight_format != "float16":
        loading.after_creating(UnquantizedLinearMethod, convert_when_loaded)


def choose_kernels_with(choose: Callable[[Any, bool], None]) -> None:
    """vLLM keeps whatever is no matrix, such as a convolution's weight."""

    def dispatch(as_vllm_does: Callable[[Any, bool], None], layer: Any, remove_weight: bool) -> None:
        is_matrix = layer.weight.ndim == 2 and layer.weight.numel() and not layer.weight.is_meta
        (choose if is_matrix or hasattr(layer, "cpu_linear") else as_vllm_does)(layer, remove_weight)

    loading.replace(utils, "dispatch_cpu_unquantized_gemm", dispatch)


def matrix_for(layer: Any, weight_format: str, has_experts: bool) -> Matrix:
    # Four bits cost most in the output layer, and in the few weights of a mixture that every token meets. Queries, keys
    # and values lie in one matrix, and no one balance of its inputs suits all three.
    if weight_format == "int4" and (
        has_experts or hasattr(layer, "num_embeddings") or isinstance(layer, QKVParallelLinear)
    ):
        weight_format = "int8"
    return Matrix(from_floats(layer.weight[None], FORMATS["float16" if _is_narrow(layer) else weight_format]))


def is_projection(layer: Any) -> bool:
    """Whether the layer's own product is the only use of its weight. Some models read a router's directly."""
    is_read_by_attention = getattr(layer, "_cpu_skip_gemm_dispatch", False)
    return layer.weight.ndim == 2 and not (is_read_by_attention or _is_narrow(layer))


def _is_narrow(layer: Any) -> bool:
    return len(layer.weight) <= NARROW_OUTPUTS or getattr(layer, "prefix", "").endswith((".gate", ".router"))
