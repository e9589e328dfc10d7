"""What follows from config.json alone. The planner works it out again when an operator overrides its values."""

from __future__ import annotations

import math
import re
from typing import Any

from .._contracts.model import Cache, Shape
from . import families, layers
from .config import Config
from .estimate import dense_width, estimate_parameters, expert_width, feed_forward_widths
from .towers import towers

# They are long, and the first two are described on their own.
UNREAD_KEYS = ("quantization_config", "compression_config", "id2label", "label2id", "_name_or_path")
PLAIN_WORD = re.compile(r"[\w.*-]{0,4096}")
DEEPEST = 4


def describe_config(config: Config) -> Shape:
    caches = layers.attention_caches(config)
    routed_width = config.count("num_experts_per_tok") * expert_width(config)
    attention_widths = {config.heads * cache["head_size"] for cache in caches if cache["kind"] != "latent"}
    return {
        "model_type": config.model_type,
        "architecture": config.architecture,
        "encoder": config.is_encoder,
        "kv_bytes_per_token": sum(bytes_per_token(cache) for cache in caches),
        "caches": caches,
        "recurrent_state": layers.recurrent_state(config),
        "cache_exact": layers.is_sized_exactly(config),
        "layers": config.layers,
        "hidden_size": config.hidden_size,
        "attention_heads": config.heads,
        "feed_forward_size": max(dense_width(config), routed_width),
        "split_widths": sorted({*feed_forward_widths(config), *attention_widths}),
        "vocab_size": config.required("vocab_size"),
        "tied_embeddings": config.flag("tie_word_embeddings"),
        "experts": config.count("num_experts") if estimate_parameters(config).experts else 0,
        "gated": config.model_type not in families.UNGATED,
        "multimodal": bool(towers(config)),
        "sparse_attention": bool(config.count("index_topk")),
        "encoder_decoder": config.is_encoder_decoder,
    }


def max_context(config: Config, sentence_limit: int | None, tokenizer_limit: int | None) -> int:
    return sentence_limit or min(config.max_context, tokenizer_limit or config.max_context)


def essentials(value: object, depth: int = DEEPEST) -> Any:
    """A config's numbers, switches and names. Free text is left out, since Ansible might take it for a template."""
    if isinstance(value, dict) and depth:
        kept = (key for key in value if key not in UNREAD_KEYS and PLAIN_WORD.fullmatch(key))
        return {key: essentials(value[key], depth - 1) for key in kept}
    if isinstance(value, list) and depth:
        return [essentials(item, depth - 1) for item in value]
    if isinstance(value, str):
        return value if PLAIN_WORD.fullmatch(value) else None
    return value if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)) else None


def bytes_per_token(cache: Cache) -> int:
    tensors = 1 if cache["kind"] == "latent" else 2
    return cache["layers"] * tensors * cache["kv_heads"] * cache["head_size"] * 2
