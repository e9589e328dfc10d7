"""Mistral's own format, whose params.json stands in for config.json."""

from __future__ import annotations

import re

from .._contracts.raw import RawJson
from .documents import Documents

CONFIG = "params.json"
TOKENIZER = re.compile(r"tekken\.json|tokenizer\.model\.v\w+")
ENGINE_DEFAULT_LENGTH = 128000


def is_mistral_format(documents: Documents) -> bool:
    """Meta's original checkpoints have a params.json too, beside weights that vLLM cannot load."""
    files = documents.files
    return "config.json" not in files and CONFIG in files and not any(path.endswith(".pth") for path in files)


def as_config(params: RawJson) -> RawJson:
    """With the keys that Transformers would use. The aliases that other families share are left to Config."""
    experts = params["moe"] if isinstance(params.get("moe"), dict) else {}
    model_type, architecture = ("mixtral", "MixtralForCausalLM") if experts else ("mistral", "MistralForCausalLM")
    if experts.get("num_shared_experts"):
        model_type, architecture = "deepseek_v3", "MistralLarge3ForCausalLM"
    config = {
        "max_position_embeddings": ENGINE_DEFAULT_LENGTH,
        "sliding_window": None,
        **{key: value for key, value in params.items() if key not in ("moe", "quantization", "vision_encoder")},
        **experts,
        "model_type": model_type,
        "architectures": [architecture],
        "num_key_value_heads": params.get("n_kv_heads"),
        "tie_word_embeddings": params.get("tied_embeddings", False),
        "moe_intermediate_size": experts.get("expert_hidden_dim"),
        "n_shared_experts": experts.get("num_shared_experts"),
        "vision_config": params.get("vision_encoder"),
    }
    if params.get("model_type") == "mamba":
        config |= {"model_type": "mamba2", "architectures": ["Mamba2ForCausalLM"]}
    windows, layers = params.get("sliding_window"), params.get("n_layers")
    if isinstance(windows, list) and windows and isinstance(layers, int):
        kinds = ["sliding_attention" if window else "full_attention" for window in windows]
        config |= {
            "layer_types": (kinds * min(layers, 4096))[:layers],
            "sliding_window": next(filter(None, windows), None),
        }
    quantization = params.get("quantization")
    if isinstance(quantization, dict) and quantization:
        config["quantization_config"] = {"quant_method": "fp8", **quantization}
    return config
