"""Measures how far a weight format moves a model's answers from those of its own 16-bit weights.

vLLM runs the model twice, in this process. A layer's weights are read from disk only when its turn comes, and dropped
after it, so this fits beside an engine that is serving.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import vllm
from torch import Tensor
from vllm.config import ModelConfig
from vllm.model_executor.layers.linear import UnquantizedLinearMethod

from . import experts, linear, loading

# Prose, a conversation, code and other languages.
SAMPLE = Path(__file__).with_name("sample.txt")
MOST_TOKENS, CACHE_BYTES = 1024, 1 << 30
# It holds 16-bit weights exactly.
EXACT = "float16"


class Drift(NamedTuple):
    tokens: int
    # The Kullback-Leibler divergence between the two predictions of each next token, in nats.
    mean_kl: float
    same_top_token: float
    perplexity_ratio: float


class Layers:
    """Stands in for the model's linear layers and experts."""

    # None while vLLM warms up, which needs no real results.
    weight_format: str | None = None

    def __init__(self, has_experts: bool) -> None:
        self.has_experts = has_experts
        loading.after_creating(UnquantizedLinearMethod, self._put_off_linear)
        linear.choose_kernels_with(
            lambda layer, _: setattr(layer, "cpu_linear", functools.partial(self._multiply, layer))
        )
        experts.install(EXACT)
        loading.after_creating(experts.PLAIN_METHOD, self._put_off_experts)
        loading.replace(experts.PLAIN_METHOD, "process_weights_after_loading", lambda *_given: None)

    def _put_off_linear(self, layer: Any) -> None:
        _put_off(layer.weight, lambda: linear.is_projection(layer))

    def _put_off_experts(self, layer: Any) -> None:
        for weight in (layer.w13_weight, layer.w2_weight):
            _put_off(weight, lambda: True)
        layer.cpu_experts = functools.partial(self._mix, layer)

    def _multiply(self, layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.weight_format is None:
            return x.new_zeros(*x.shape[:-1], len(weight))
        with _loaded(weight):
            return linear.matrix_for(layer, self.weight_format, self.has_experts)(x, weight, bias)

    def _mix(self, layer: Any, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        if self.weight_format is None:
            return torch.zeros_like(x)
        matrices = []
        for name in (experts.UP, experts.DOWN):
            with _loaded(getattr(layer, f"{name}_weight")):
                matrices.append(
                    experts.matrix_of(layer, name, functools.partial(experts.read_plain, self.weight_format))
                )
        return experts.experts_of(layer, *matrices)(x, chosen, weights)


def _put_off(weight: Any, may_wait: Callable[[], bool]) -> None:
    """Keeps the calls that would load it. What they are given is mapped from the checkpoint, and takes no memory."""
    weight.loads = []

    def keep(loader: Callable[..., Any], *given: Any, **named: Any) -> Any:
        if not may_wait():
            return loader(*given, **named)
        weight.loads.append(functools.partial(loader, *given, **named))
        return True

    loading.replace(weight, "weight_loader", keep)


@contextmanager
def _loaded(weight: Any) -> Iterator[None]:
    loads, untouched = getattr(weight, "loads", []), weight.data
    with torch.inference_mode(False), torch.no_grad():
        weight.data = torch.empty_like(untouched) if loads else untouched
        for load in loads:
            load()
    yield
    weight.data = untouched
    loading.release()


def measure(weight_format: str, text: str, **model: Any) -> Drift:
    """``model`` has vLLM's own arguments."""
    config = ModelConfig(**model)
    layers, longest = Layers(config.is_moe), min(MOST_TOKENS, config.max_model_len)
    limits: dict[str, Any] = {"max_model_len": longest, "max_num_seqs": 1, "kv_cache_memory_bytes": CACHE_BYTES}
    engine = vllm.LLM(**model, **limits, enforce_eager=True, enable_prefix_caching=False, language_model_only=True)
    tokens, results = engine.get_tokenizer().encode(text)[: longest - 1], []

    def keep(compute_logits: Callable[..., Tensor], *given: Any) -> Tensor:
        results.append(compute_logits(*given))
        return results[-1]

    def logits_in(name: str) -> Tensor:
        layers.weight_format = name
        results.clear()
        engine.generate(
            {"prompt_token_ids": tokens}, vllm.SamplingParams(max_tokens=1, prompt_logprobs=0), use_tqdm=False
        )
        # The other is for the token that is sampled.
        return max(results, key=len)

    engine.apply_model(lambda found: loading.replace(found, "compute_logits", keep))
    return drift(logits_in(EXACT), logits_in(weight_format), torch.tensor(tokens[1:]))


def drift(exact_logits: Tensor, other_logits: Tensor, next_tokens: Tensor) -> Drift:
    divergence = surprise = agreements = 0.0
    for exact_row, other_row, token in zip(exact_logits, other_logits, next_tokens, strict=True):
        exact, other = exact_row.float().log_softmax(0), other_row.float().log_softmax(0)
        divergence += float((exact.exp() * (exact - other)).sum())
        surprise += float(exact[token] - other[token])
        agreements += float(exact[other.argmax()] == exact.max())
    count = len(next_tokens)
    return Drift(count, divergence / count, agreements / count, math.exp(surprise / count))
