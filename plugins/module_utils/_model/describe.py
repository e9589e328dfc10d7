"""Everything that the planner needs to know of a model, without its weights."""

from __future__ import annotations

from typing import Any

from .._errors import OperatorError
from . import families, layers
from .config import Config
from .documents import Documents
from .estimate import dense_width, estimate_parameters
from .selection import needed_files, weight_files
from .sources import Source
from .weights import read_quantization, read_weights

FORMAT_VERSION = 1


def describe(source: Source) -> dict[str, Any]:
    documents = Documents(source)
    if "config.json" not in documents.files:
        gguf = any(path.endswith(".gguf") for path in documents.files)
        hint = "vLLM's CPU back end does not run GGUF files. " if gguf else ""
        text = f"{source.name} has no config.json. {hint}Name a model in Hugging Face Transformers format."
        raise OperatorError(text, code="model_invalid")
    config = Config(documents.optional("config.json"), f"{source.name}/config.json")
    weights = weight_files(documents)
    caches = layers.attention_caches(config)
    task = _task(config, documents)
    return {
        "format_version": FORMAT_VERSION,
        "name": source.name,
        "source": source.kind,
        "revision": source.revision,
        "model_type": config.model_type,
        "architecture": config.architecture,
        "task": task,
        "encoder": config.is_encoder,
        "max_context": _max_context(config, documents, task),
        "kv_bytes_per_token": sum(_bytes_per_token(cache) for cache in caches),
        "caches": caches,
        "recurrent_state": layers.recurrent_state(config),
        "cache_exact": layers.is_sized_exactly(config),
        **_shape(config),
        **read_weights(documents, weights, config),
        "quantization": read_quantization(config),
        "has_weights": bool(weights),
        "chat_template": _has_chat_template(documents),
        "files": needed_files(documents, weights),
    }


def _shape(config: Config) -> dict[str, Any]:
    expert_width = config.count("num_experts_per_tok") * config.count("moe_intermediate_size", "intermediate_size")
    return {
        "layers": config.layers,
        "hidden_size": config.hidden_size,
        "attention_heads": config.heads,
        "feed_forward_size": max(dense_width(config), expert_width),
        "vocab_size": config.required("vocab_size"),
        "tied_embeddings": config.flag("tie_word_embeddings"),
        "experts": config.count("num_experts") if estimate_parameters(config).experts else 0,
        "gated": config.model_type not in families.UNGATED,
        "multimodal": bool(config.section("vision_config") or config.section("audio_config")),
        "sparse_attention": bool(config.count("index_topk")),
        "encoder_decoder": config.flag("is_encoder_decoder"),
    }


def _bytes_per_token(cache: dict[str, Any]) -> int:
    tensors = 1 if cache["kind"] == "latent" else 2
    return int(cache["layers"] * tensors * cache["kv_heads"] * cache["head_size"] * 2)


def _task(config: Config, documents: Documents) -> str:
    if config.architecture.endswith(("Classification", "RewardModel")):
        return "classify"
    bare = config.architecture.endswith("Model") and not config.architecture.endswith(("LMHeadModel", "GLMModel"))
    return "embed" if config.is_encoder or bare or "modules.json" in documents.files else "generate"


def _max_context(config: Config, documents: Documents, task: str) -> int:
    if task == "generate":
        return config.max_context
    sentence_limit = documents.optional("sentence_bert_config.json").get("max_seq_length")
    if isinstance(sentence_limit, int) and sentence_limit > 0:
        return sentence_limit
    tokenizer_limit = documents.optional("tokenizer_config.json").get("model_max_length")
    if config.is_encoder and isinstance(tokenizer_limit, int) and tokenizer_limit > 0:
        return min(config.max_context, tokenizer_limit)
    return config.max_context


def _has_chat_template(documents: Documents) -> bool:
    own_file = {"chat_template.jinja", "chat_template.json"} & documents.files.keys()
    return bool(own_file or documents.optional("tokenizer_config.json").get("chat_template"))
