"""Parameter counts from config.json, for models whose weight files cannot tell."""

from __future__ import annotations

from dataclasses import dataclass

from . import families, layers
from .config import Config, is_count


@dataclass(frozen=True)
class Parameters:
    embeddings: int
    dense: int
    experts: int
    towers: int

    @property
    def total(self) -> int:
        return self.embeddings + self.dense + self.experts + self.towers


def estimate_parameters(config: Config) -> Parameters:
    hidden = config.hidden_size
    matrices = 2 if config.model_type in families.UNGATED else 3
    kinds = layers.layer_kinds(config)
    if config.model_type == "nemotron_h":
        # Each of its layers is a mixer or a feed-forward network, never both.
        dense_layers, expert_layers = kinds.count(layers.FEED_FORWARD), kinds.count(layers.EXPERTS)
    else:
        expert_layers = config.layers - config.count("first_k_dense_replace") if config.count("num_experts") else 0
        dense_layers = config.layers - (0 if config.flag("enable_moe_block") else expert_layers)
    expert_width = config.count("moe_intermediate_size", "intermediate_size")
    shared_width = config.count(
        "shared_expert_intermediate_size", "moe_shared_expert_intermediate_size", "shared_intermediate_size"
    ) or expert_width * config.count("n_shared_experts")
    dense = (
        sum(_mixer(config, kind) * kinds.count(kind) for kind in set(kinds))
        + matrices * hidden * (dense_layers * dense_width(config) + expert_layers * shared_width)
        + expert_layers * hidden * config.count("num_experts")
    )
    return Parameters(
        embeddings=_embeddings(config),
        dense=dense,
        experts=expert_layers * config.count("num_experts") * matrices * hidden * expert_width,
        towers=sum(_tower(config, name) for name in ("vision_config", "audio_config")),
    )


def dense_width(config: Config) -> int:
    return config.count("intermediate_size") or 4 * config.hidden_size


def _embeddings(config: Config) -> int:
    tables = 1 if config.is_encoder or config.flag("tie_word_embeddings") else 2
    learned_positions = config.max_context if config.is_encoder or config.model_type in ("gpt2", "opt") else 0
    per_layer = config.count("vocab_size_per_layer_input") * config.count("hidden_size_per_layer_input")
    rows = tables * config.required("vocab_size") + learned_positions
    return rows * config.hidden_size + per_layer * config.layers


def _mixer(config: Config, kind: str) -> int:
    hidden = config.hidden_size
    if kind in (layers.FEED_FORWARD, layers.EXPERTS):
        return 0
    if kind == layers.RECURRENT:
        state = layers.recurrent_state(config)
        return hidden * (2 * state["width"] + state["conv_elements"] // 3) if state else 0
    if layers.is_latent(config):
        rank, rope, plain = (config.count(key) for key in ("kv_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim"))
        value, query_rank = config.count("v_head_dim"), config.count("q_lora_rank")
        query_width = config.heads * (plain + rope)
        query = query_rank * (hidden + query_width) if query_rank else hidden * query_width
        return query + hidden * (rank + rope) + config.heads * (rank * (plain + value) + value * hidden)
    kv_heads, size = (config.kv_heads, config.head_size) if kind == layers.SLIDING else layers.full_layer_shape(config)
    return 2 * hidden * size * (config.heads + kv_heads)


def _tower(config: Config, name: str) -> int:
    tower = config.section(name)
    sizes = [
        tower.get("num_hidden_layers") or tower.get("depth"),
        tower.get("hidden_size"),
        tower.get("intermediate_size"),
    ]
    depth, hidden, width = (int(size or 0) if is_count(size) else 0 for size in sizes)
    return depth * hidden * (4 * hidden + 3 * (width or 4 * hidden))
