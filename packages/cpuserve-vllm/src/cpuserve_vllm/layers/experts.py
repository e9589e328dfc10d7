"""Layers of experts. vLLM's router still chooses them, and vLLM still runs any that all tokens share.

This goes when vLLM's own kernel is as fast without AMX, and can round experts as they load.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method
from vllm.model_executor.layers.fused_moe.config import FusedMoEConfig

from ..kernels.experts import Activation, Curve, Experts
from ..kernels.matrix import BLOCK, Matrix, Source, from_floats
from . import loading
from .linear import FORMATS

PLAIN_METHOD = unquantized_fused_moe_method.UnquantizedFusedMoEMethod
# vLLM's names for the gates with the values that they scale, and for the second matrix.
UP, DOWN = "w13", "w2"
# In gpt-oss, gates and values take turns.
INTERLEAVED = "swigluoai"
# Takes a layer's weights for UP or DOWN.
Reader = Callable[[Any, str], Source]


def install(weight_format: str) -> None:
    read = functools.partial(read_plain, weight_format)

    def convert_when_loaded(layer: Any) -> None:
        for name in (UP, DOWN):
            loading.when_loaded(getattr(layer, f"{name}_weight"), functools.partial(_convert, layer, name, read))

    vars(unquantized_fused_moe_method).update(select_unquantized_moe_backend=no_backend)
    take_over(PLAIN_METHOD, read)
    if weight_format != "float16":
        loading.after_creating(PLAIN_METHOD, convert_when_loaded)


def read_plain(weight_format: str, layer: Any, name: str) -> Source:
    return from_floats(getattr(layer, f"{name}_weight"), FORMATS[weight_format], share_balance=name == UP)


def no_backend(*_given: Any, **_named: Any) -> tuple[None, None]:
    return None, None


def take_over(method: Any, read: Reader) -> None:
    """That method of vLLM's still creates and loads the weights."""
    method.is_monolithic = False
    method.get_fused_moe_quant_config = lambda _self, _layer: None
    method.maybe_roundup_sizes = _sizes
    method.process_weights_after_loading = lambda _self, layer: _finish(layer, read)
    method.apply = apply
    _allow_no_gate()


@functools.cache
def _allow_no_gate() -> None:
    """The last of vLLM's checks refuses experts without a gate on a CPU."""

    def check(as_vllm_does: Callable[[Any], None], config: Any) -> None:
        try:
            as_vllm_does(config)
        except NotImplementedError as refusal:
            if "is_act_and_mul=False" not in str(refusal):
                raise

    loading.replace(FusedMoEConfig, "__post_init__", check)


def _sizes(method: Any, hidden: int, intermediate: int, *_rest: Any) -> tuple[int, int]:
    """Each rank gets whole blocks of MXFP4."""
    return hidden, intermediate + (-intermediate % BLOCK if hasattr(method, "mxfp4_backend") else 0)


def _order(layer: Any, name: str, outputs: int) -> Tensor:
    order = torch.arange(outputs)
    return order.view(-1, 2).T.flatten() if name == UP and layer.activation.value == INTERLEAVED else order


def matrix_of(layer: Any, name: str, read: Reader) -> Matrix:
    source = read(layer, name)
    return Matrix(source, _order(layer, name, source.outputs))


def _convert(layer: Any, name: str, read: Reader) -> Matrix:
    converted: dict[str, Matrix] = vars(layer).setdefault("matrices", {})
    if name not in converted:
        converted[name] = matrix_of(layer, name, read)
        loading.release(*(one for key, one in layer.named_parameters() if key.startswith(name) and "bias" not in key))
    return converted[name]


def experts_of(layer: Any, up: Matrix, down: Matrix) -> Experts:
    up_bias, down_bias = (getattr(layer, f"{name}_bias", None) for name in (UP, DOWN))
    up_bias = None if up_bias is None else up_bias[:, _order(layer, UP, up.outputs)]
    return Experts(up, down, activation_of(layer), up_bias, down_bias)


def _finish(layer: Any, read: Reader) -> None:
    if layer.expert_map is not None:
        raise ValueError("These kernels do not divide experts among ranks. Remove --enable-expert-parallel.")
    layer.cpu_experts = experts_of(layer, _convert(layer, UP, read), _convert(layer, DOWN, read))


def activation_of(layer: Any) -> Activation:
    name, limit = layer.activation.value, layer.swiglu_limit or math.inf
    if name == INTERLEAVED:
        return Activation(Curve.SILU, gate_limit=7, slope=1.702, up_limit=7, up_offset=1)
    if name == "swigluoai_uninterleave":
        slope, offset = layer.swiglu_alpha or 1, layer.swiglu_beta or 0
        return Activation(Curve.SILU, gate_limit=limit, slope=slope, up_limit=limit, up_offset=offset)
    if name == "silu":
        return Activation(Curve.SILU, gate_limit=limit, up_limit=limit)
    if name == "swiglustep":
        return Activation(Curve.SILU, curve_limit=7, up_limit=7)
    if name == "situ":
        gate, up = layer.moe_config.activation_situ_beta, layer.moe_config.activation_situ_linear_beta
        return Activation(Curve.SITU, curve_limit=gate, up_limit=up if up and up > 0 else math.inf)
    return Activation(Curve[name.removesuffix("_no_mul").upper()])


def apply(_method: Any, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, **_shared: Any) -> Tensor:
    if layer.apply_router_weight_on_input:
        # Llama 4 does so, and has one expert for each token.
        x, topk_weights = x * topk_weights.to(x.dtype), torch.ones_like(topk_weights)
    return layer.cpu_experts(x, topk_ids, topk_weights)
