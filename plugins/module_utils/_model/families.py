"""What a model_type implies where config.json is silent, as Transformers and vLLM read it."""

from __future__ import annotations

from .._contracts.raw import RawJson

ALIASES = {
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers", "decoder_layers"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads", "decoder_attention_heads"),
    "hidden_size": ("n_embd", "n_embed", "d_model", "dim"),
    "intermediate_size": ("ffn_dim", "n_inner", "hidden_dim", "ffn_hidden_size", "block_ff_dim"),
    "num_key_value_heads": ("n_head_kv", "num_kv_heads", "multi_query_group_num", "num_attention_groups", "kv_n_heads"),
    "head_dim": ("hidden_size_per_head", "attention_head_dim"),
    "num_experts": ("num_local_experts", "n_routed_experts", "moe_num_experts"),
    "num_experts_per_tok": ("top_k_experts", "moe_k", "moe_top_k"),
    "vocab_size": ("padded_vocab_size",),
    "torch_dtype": ("dtype",),
}

_GEMMA = {"head_dim": 256, "tie_word_embeddings": True}
_GATED_DELTA = {"head_dim": 256, "full_attention_interval": 4}
# "sliding_window_pattern: N" makes every Nth layer a full one.
DEFAULTS: dict[str, RawJson] = {
    "bloom": {"tie_word_embeddings": True},
    "cohere": {"tie_word_embeddings": True},
    "cohere2": {"tie_word_embeddings": True, "sliding_window": 4096, "sliding_window_pattern": 4},
    "falcon": {"max_position_embeddings": 2048, "multi_query": True, "tie_word_embeddings": True},
    "whisper": {"tie_word_embeddings": True},
    "gemma": _GEMMA,
    "gemma2": {**_GEMMA, "sliding_window": 4096, "sliding_window_pattern": 2},
    "gemma3_text": {
        **_GEMMA,
        "max_position_embeddings": 131072,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "vocab_size": 262208,
    },
    "gemma3n_text": {**_GEMMA, "sliding_window": 512, "sliding_window_pattern": 5},
    "gemma4_text": {**_GEMMA, "sliding_window": 512, "sliding_window_pattern": 6},
    "gpt2": {"tie_word_embeddings": True},
    "gpt_bigcode": {"multi_query": True, "tie_word_embeddings": True},
    "gpt_oss": {"head_dim": 64, "sliding_window": 128, "sliding_window_pattern": 2},
    "mistral": {"num_key_value_heads": 8, "sliding_window": 4096},
    "nemotron_h": {"mamba_ssm_cache_dtype": "float32"},
    "olmo3": {"sliding_window": 4096, "sliding_window_pattern": 4},
    "opt": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 128},
    "qwen3_next": _GATED_DELTA,
    "qwen3_5_text": _GATED_DELTA,
    "qwen3_5_moe_text": _GATED_DELTA,
    "starcoder2": {"tie_word_embeddings": True},
}
# A nested text_config is saved without the values that equal its class's own.
_SEVEN_B = {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "vocab_size": 32000}
NESTED_DEFAULTS: dict[str, RawJson] = {
    "llama": {**_SEVEN_B, "intermediate_size": 11008, "max_position_embeddings": 2048},
    "mistral": {**_SEVEN_B, "intermediate_size": 14336, "max_position_embeddings": 131072},
    "gemma3_text": {"hidden_size": 2304, "num_hidden_layers": 26, "intermediate_size": 9216},
}

ENCODERS = {
    *("bert", "camembert", "distilbert", "gte", "modernbert", "mpnet", "new", "nomic_bert"),
    *("roberta", "xlm-roberta"),
}
ENCODER_DECODERS = {
    *("bart", "blenderbot", "florence2", "led", "longt5", "m2m_100", "marian", "mbart", "moonshine", "mt5"),
    *("pegasus", "pix2struct", "seamless_m4t", "seamless_m4t_v2", "speecht5", "t5", "t5gemma", "umt5", "whisper"),
}
# Their position ids start after the padding token, so two positions are never usable.
OFFSET_POSITIONS = {"roberta", "xlm-roberta", "camembert", "mpnet"}
LATENT_ATTENTION = {"deepseek_v2", "deepseek_v3", "deepseek_v32", "glm4_moe_lite", "kimi_k2", "kimi_linear"}
# Two matrices in a feed-forward layer, where most have three.
UNGATED = {
    *("bloom", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "gptj", "nemotron", "nemotron_h", "opt", "phi"),
    *("starcoder2", "bert", "camembert", "distilbert", "mpnet", "roberta", "xlm-roberta"),
}
# Types whose config.json tells the whole cache layout. Any other is sized by an upper bound.
SIZED_EXACTLY = {
    *DEFAULTS,
    *ENCODERS,
    *("deepseek_v2", "deepseek_v3", "glm4", "glm4_moe", "glm4_moe_lite", "gpt_neox", "gptj", "granite", "granitemoe"),
    *("granitemoehybrid", "kimi_k2", "llama", "ministral", "ministral3", "mixtral", "nemotron", "olmo", "olmo2"),
    *("olmoe", "phi", "phi3", "qwen2", "qwen2_moe", "qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"),
    *("qwen3_moe", "qwen3_vl_text", "smollm3", "stablelm"),
}
