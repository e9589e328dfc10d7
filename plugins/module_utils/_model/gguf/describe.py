"""Everything that the planner needs to know of a model in GGUF files, from their headers."""

from __future__ import annotations

import math
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ..._base.errors import OperatorError
from ..._contracts.model import FORMAT_VERSION, Cache, CacheKind, ModelInfo, RecurrentState
from ..._contracts.raw import RawJson
from ..config import Config
from ..documents import Documents
from ..formats import GGUF
from ..shape import PLAIN_WORD, bytes_per_token, describe_config
from ..template import marks_in
from .header import Tensor, read_header
from .selection import chosen_files

# The names in config.json, by those in the metadata.
CONFIG_KEYS = {
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "context_length": "max_position_embeddings",
    "feed_forward_length": "intermediate_size",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
}
RECURRENT = re.compile(r"ssm_|shortconv|time_mix")
Layer = dict[str, Tensor]


def describe_gguf(documents: Documents) -> ModelInfo:
    source, paths = documents.source, chosen_files(documents)
    with ThreadPoolExecutor(8) as pool:
        headers = list(pool.map(partial(read_header, documents), paths))
    metadata, tensors = headers[0].metadata, {name: one for header in headers for name, one in header.tensors.items()}
    family = str(metadata.get("general.architecture"))
    if "token_embd.weight" not in tensors or not PLAIN_WORD.fullmatch(family):
        raise OperatorError(f"{source.name}: {paths[0]} holds no whole language model. Name one.", code="model_invalid")
    own = {key.removeprefix(f"{family}."): value for key, value in metadata.items()}
    document = {name: own[key] for key, name in CONFIG_KEYS.items() if key in own}
    document |= {"vocab_size": tensors["token_embd.weight"].shape[-1]}
    document |= {"tie_word_embeddings": "output.weight" not in tensors}
    # A model without attention has no heads.
    config = Config(document | {"num_attention_heads": document.get("num_attention_heads") or 1}, source.name)
    layers: list[Layer] = [{} for _ in range(config.layers)]
    for name, tensor in tensors.items():
        if (found := re.fullmatch(r"blk\.(\d{1,4})\.(.+?)(\.weight)?", name)) and int(found[1]) < config.layers:
            layers[int(found[1])][found[2]] = tensor
    caches, size = _caches(own, config, layers), sum(tensor.size for tensor in tensors.values())
    template = "\n".join(str(text) for key, text in metadata.items() if key.startswith("tokenizer.chat_template"))
    return {
        "format_version": FORMAT_VERSION,
        "name": source.name,
        "source": source.kind,
        "revision": source.revision,
        "license": documents.license(metadata.get("general.license.name") or metadata.get("general.license")),
        **describe_config(config),
        "model_type": family,
        "caches": caches,
        "kv_bytes_per_token": sum(map(bytes_per_token, caches)),
        "recurrent_state": _recurrent_state(Config(own | config.document, source.name), layers),
        "cache_exact": True,
        "task": "embed" if own.get("pooling_type") or own.get("attention.causal") is False else "generate",
        "encoder_decoder": any(name.startswith("enc.") for name in tensors),
        "pools_sentences": False,
        "max_context": config.max_context,
        "sentence_limit": None,
        "tokenizer_limit": None,
        "parameters": sum(math.prod(tensor.shape) for tensor in tensors.values()),
        "weight_bytes": size,
        "weights_estimated": False,
        "float_parameters": 0,
        "quantized_bytes": size,
        "quantization": None,
        "image_load": None,
        "has_weights": True,
        "foreign_format": GGUF,
        "config_code": None,
        "tokenizer_code": False,
        "chat_template": bool(template),
        "template_marks": marks_in(template),
        "files": [documents.files[path] for path in paths],
        "config": config.document,
    }


def _caches(own: RawJson, config: Config, layers: list[Layer]) -> list[Cache]:
    """Layers may differ, and only their tensors show how. Keys and values of unequal size count as their mean."""
    kinds: Counter[tuple[CacheKind, int, int]] = Counter()
    stated = own.get("attention.head_count_kv")
    for index, layer in enumerate(layers):
        heads = stated[index] if isinstance(stated, list) and index < len(stated) else config.kv_heads
        if not heads or not layer.keys() & {"attn_output", "attn_k"}:
            continue
        if "attention.key_length_mla" in own:
            kinds["latent", 1, config.head_size] += 1
        elif "attn_k" in layer:
            width = layer["attn_k"].shape[-1] + layer.get("attn_v", layer["attn_k"]).shape[-1]
            kinds["full", heads, -(-width // (2 * heads))] += 1
        else:
            kinds["full", heads, (config.head_size + own.get("attention.value_length", config.head_size)) // 2] += 1
    return [
        Cache(kind=kind, layers=count, kv_heads=heads, head_size=size, window=None)
        for (kind, heads, size), count in kinds.items()
    ]


def _recurrent_state(own: Config, layers: list[Layer]) -> RecurrentState | None:
    count = sum(any(map(RECURRENT.match, layer)) for layer in layers)
    inner, state = own.count("ssm.inner_size"), own.count("ssm.state_size")
    conv = max(0, own.count("ssm.conv_kernel") - 1) * (inner + 2 * own.count("ssm.group_count") * state)
    # LFM2, RWKV and Kimi Linear each have keys of their own.
    conv += own.hidden_size * (own.count("shortconv.l_cache") + 2 * bool(own.count("wkv.head_size")))
    others = own.hidden_size * own.count("wkv.head_size") + own.heads * own.count("kda.head_dim") ** 2
    if not count:
        return None
    return RecurrentState(
        layers=count,
        width=inner,
        conv_elements=conv,
        ssm_elements=inner * state + others,
        checkpoint_blocks=1,
        groups=1,
        conv_elements_per_group=0,
        ssm_float32=True,
    )
