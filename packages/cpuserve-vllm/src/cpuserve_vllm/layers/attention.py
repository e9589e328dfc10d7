"""Attention, where vLLM would compute it in plain vectors. vLLM still writes the cache.

This goes when vLLM's own kernel is as fast without AMX.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackendImpl

from ..kernels.matrix import OPERATORS
from . import loading


def install() -> None:
    loading.replace(CPUAttentionBackendImpl, "forward", _forward)


def _forward(
    as_vllm_does: Callable[..., Tensor],
    self: Any,
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    kv_cache: Tensor,
    step: Any,
    output: Tensor,
    **rest: Any,
) -> Tensor:
    is_causal = step is not None and self.attn_type == "decoder" and step.causal is True and step.dynamic_causal is None
    is_plain = is_causal and layer.isa == "vec" and self.alibi_slopes is None and kv_cache.dtype == query.dtype
    if not is_plain or query.stride(1) != self.head_size:
        return as_vllm_does(self, layer, query, key, value, kv_cache, step, output, **rest)
    tokens, sinks = step.num_actual_tokens, None if self.sinks is None else self.sinks.float()
    places = step.query_start_loc, step.seq_lens, step.block_table
    scoring = self.scale, max(0, self.sliding_window), float(self.logits_soft_cap), sinks
    OPERATORS.attend(output[:tokens], query[:tokens], kv_cache, *places, *scoring)
    return output
