"""Model configs for each attention layout, small enough for real vLLM to start on dummy weights."""

from lab.models import TINY


def llama(hidden, layers, heads, kv_heads, feed_forward, vocabulary, **more):
    return TINY | {
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": feed_forward,
        "vocab_size": vocabulary,
        "max_position_embeddings": 131072,
        **more,
    }


def family(model_type, architecture, **values):
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    return TINY | tokens | {"model_type": model_type, "architectures": [architecture], **values}


# The proportions of common open models.
SMALL = llama(576, 30, 9, 3, 1536, 49152, tie_word_embeddings=True)
ONE_B = llama(2048, 16, 32, 8, 8192, 128256, tie_word_embeddings=True)
THREE_B = llama(3072, 28, 24, 8, 8192, 128256, tie_word_embeddings=True)
EIGHT_B = llama(4096, 32, 32, 8, 14336, 128256)
SEVENTY_B = llama(8192, 80, 64, 8, 28672, 128256)

ENCODER = family("roberta", "RobertaModel", num_key_value_heads=None, max_position_embeddings=514)
MHA = TINY | {"num_key_value_heads": 4}
BIASES = family("qwen2", "Qwen2ForCausalLM")
DRAFT = TINY | {"num_hidden_layers": 2, "num_key_value_heads": 1}
MQA = family("falcon", "FalconForCausalLM", num_key_value_heads=None, multi_query=True, intermediate_size=1024)
OWN_HEAD_SIZE = family("qwen3", "Qwen3ForCausalLM", head_dim=128)
SLIDING = family("mistral", "MistralForCausalLM", sliding_window=512)
INTERLEAVED = family("gemma3_text", "Gemma3ForCausalLM", head_dim=64, num_hidden_layers=14, sliding_window=256)
UNEQUAL_PAGES = family(
    "gemma4_text",
    "Gemma4ForCausalLM",
    num_hidden_layers=6,
    layer_types=["sliding_attention", "sliding_attention", "full_attention"] * 2,
    sliding_window=256,
    num_key_value_heads=4,
    head_dim=64,
    global_head_dim=128,
    num_global_key_value_heads=1,
    attention_k_eq_v=True,
    hidden_size_per_layer_input=0,
    vocab_size_per_layer_input=1024,
)
EXPERTS = family("mixtral", "MixtralForCausalLM", num_local_experts=4, num_experts_per_tok=2)
QWEN3_30B = family("qwen3_moe", "Qwen3MoeForCausalLM") | {
    "hidden_size": 2048,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
}
GPT_OSS_20B = family("gpt_oss", "GptOssForCausalLM") | {
    "hidden_size": 2880,
    "num_hidden_layers": 24,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "intermediate_size": 2880,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "sliding_window": 128,
    "vocab_size": 201088,
    "max_position_embeddings": 131072,
}
# Two layers of each, with narrow experts.
NARROW = {"num_hidden_layers": 2, "hidden_size": 384, "num_attention_heads": 4, "num_key_value_heads": 2}
NARROW |= {"intermediate_size": 256, "num_experts_per_tok": 2, "vocab_size": 1024, "initializer_range": 0.05}
SMALL_QWEN3_MOE = QWEN3_30B | NARROW | {"moe_intermediate_size": 256, "num_experts": 4}
SMALL_GPT_OSS = GPT_OSS_20B | NARROW | {"num_local_experts": 4, "sliding_window": 32}
LATENT = family(
    "deepseek_v2",
    "DeepseekV2ForCausalLM",
    hidden_size=512,
    num_attention_heads=16,
    num_key_value_heads=16,
    kv_lora_rank=512,
    q_lora_rank=None,
    qk_nope_head_dim=128,
    qk_rope_head_dim=64,
    v_head_dim=128,
    first_k_dense_replace=4,
)
LINEAR_HYBRID = family(
    "qwen3_next",
    "Qwen3NextForCausalLM",
    head_dim=128,
    full_attention_interval=4,
    linear_conv_kernel_dim=4,
    linear_key_head_dim=128,
    linear_value_head_dim=128,
    linear_num_key_heads=4,
    linear_num_value_heads=8,
    num_experts=4,
    num_experts_per_tok=2,
    moe_intermediate_size=128,
    shared_expert_intermediate_size=128,
)
MAMBA_HYBRID = family(
    "nemotron_h",
    "NemotronHForCausalLM",
    num_hidden_layers=6,
    hybrid_override_pattern="M-M*M-",
    head_dim=64,
    mamba_num_heads=16,
    mamba_head_dim=64,
    ssm_state_size=128,
    n_groups=2,
    conv_kernel=4,
)
# Its encoder is deeper than its decoder, as in the turbo models.
WHISPER = {
    "architectures": ["WhisperForConditionalGeneration"],
    "model_type": "whisper",
    "is_encoder_decoder": True,
    "d_model": 384,
    "num_hidden_layers": 8,
    "encoder_layers": 8,
    "decoder_layers": 4,
    "decoder_attention_heads": 6,
    "max_source_positions": 1500,
    "max_target_positions": 448,
    "vocab_size": 51865,
}
