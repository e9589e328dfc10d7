"""What one token costs a model, in bytes read and operations done, whatever the hardware."""

from __future__ import annotations

from typing import NamedTuple

from ....module_utils._model.config import Config
from ....module_utils._model.estimate import estimate_parameters
from ..._base.units import DTYPE_BYTES
from ..._settings.model import Model
from ..engine import WeightBytes

# For metadata from release 0.1.0: the experts' share of the weights, and of those that a token uses.
USUAL_EXPERT_SHARE, USUAL_ROUTED_SHARE = 0.9, 0.125


class Prompt(NamedTuple):
    """A typical request."""

    # The tokens that must be computed, and those before them that the prefix cache holds.
    new_tokens: int
    cached_tokens: int
    # 0 where nothing is generated.
    answer_tokens: int


class Work(NamedTuple):
    # Weights that every token passes through, those of all experts, and those of the output layer.
    dense_weights: float
    expert_weights: float
    head_weights: float
    # Of the experts, the share that one token uses.
    routed_share: float
    weight_bytes: WeightBytes
    layers: int
    # For each token: the numbers that pass through norms, activations and the like, and the bytes that ranks exchange.
    elements: int
    exchanged_bytes: int
    # Attention, for a whole prompt and for one token of the answer.
    prompt_attention: float
    answer_attention: float
    cache_bytes: float


def typical_prompt(
    input_tokens: int, output_tokens: int, cached_tokens: int, length: int, generates: bool = True
) -> Prompt:
    """Cut to the service's length, as a benchmark cuts it."""
    answer = max(1, min(output_tokens, length // 2)) if generates else 0
    tokens = max(1, min(input_tokens, length - answer))
    cached = min(cached_tokens, tokens - 1)
    return Prompt(tokens - cached, cached, answer)


def work_of(model: Model, prompt: Prompt, dtype: str, packed_bytes: WeightBytes | None, fp8_cache: bool) -> Work:
    """``packed_bytes`` is what the kernels make of each weight, unless they read it as it was loaded."""
    element, table = DTYPE_BYTES.get(dtype, 2), model.vocab_size * model.hidden_size
    tables = table * (1 if model.tied_embeddings or model.encoder else 2)
    expert_share, routed_share, towers = shares_of(model)
    body = max(1, model.parameters - tables - towers)
    as_loaded = model.quantized_bytes + max(0, model.float_parameters - tables - towers) * element
    whole = prompt.cached_tokens + prompt.new_tokens
    seen_in_prompt = whole if model.encoder else prompt.cached_tokens + prompt.new_tokens / 2
    prompt_attention = answer_attention = cache_bytes = 0.0
    for cache in model.caches:
        seen_in_answer = min(whole + prompt.answer_tokens / 2, cache.window or float("inf"))
        pair = 4 * cache.layers * model.attention_heads * cache.head_size
        prompt_attention += pair * prompt.new_tokens * min(seen_in_prompt, cache.window or whole)
        answer_attention += pair * seen_in_answer
        values = cache.layers * cache.kv_heads * cache.head_size * (1 if cache.kind == "latent" else 2)
        cache_bytes += values * seen_in_answer * (1 if fp8_cache else element)
    if model.encoder and not model.caches:
        prompt_attention = 4 * model.layers * model.hidden_size * whole**2
    if state := model.recurrent_state:
        # The state is read and written back at each token.
        cache_bytes += 2 * state.layers * (state.conv_elements + state.ssm_elements) * element
    return Work(
        dense_weights=body * (1 - expert_share),
        expert_weights=body * expert_share,
        head_weights=table if prompt.answer_tokens else 0,
        routed_share=routed_share,
        weight_bytes=packed_bytes or _as_loaded(model, as_loaded / body or element, expert_share, element),
        layers=model.layers,
        elements=model.layers * (3 * model.feed_forward_size + 10 * model.hidden_size),
        exchanged_bytes=2 * model.layers * model.hidden_size * element,
        prompt_attention=prompt_attention,
        answer_attention=answer_attention,
        cache_bytes=cache_bytes,
    )


def _as_loaded(model: Model, mean: float, expert_share: float, element: int) -> WeightBytes:
    """Quantised checkpoints leave the output layer in 16 bits, and those in MXFP4 all but the experts."""
    if expert_share and model.quantization and model.quantization.method == "mxfp4":
        return WeightBytes(element, max(0.5, (mean - (1 - expert_share) * element) / expert_share), element)
    return WeightBytes(mean, mean, max(2, mean))


def shares_of(model: Model) -> tuple[float, float, int]:
    """The experts' share of the layers' weights, the share of them that a token uses, and the towers' weights."""
    if not (model.experts or model.multimodal):
        return 0, 0, 0
    if not model.config:
        return (USUAL_EXPERT_SHARE, USUAL_ROUTED_SHARE, 0) if model.experts else (0, 0, 0)
    config = Config(model.config, model.name)
    parts = estimate_parameters(config)
    routed = min(1, max(1, config.count("num_experts_per_tok")) / max(1, model.experts))
    return parts.experts / max(1, parts.experts + parts.dense), routed, parts.towers
