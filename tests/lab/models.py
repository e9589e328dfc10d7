"""Small made-up models: real safetensors headers over zeros."""

import hashlib
import json
import math
import struct

TINY = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 4,
    "max_position_embeddings": 16384,
    "vocab_size": 1024,
}
WIDTHS = {"F32": 4, "I32": 4, "BF16": 2, "F16": 2, "I8": 1}


def safetensors(tensors):
    """``tensors`` maps a name to its dtype and shape."""
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, shape) in tensors.items():
        size = math.prod(shape) * WIDTHS[dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + size]}
        offset += size
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(offset)


def write_model(folder, config=TINY, rows=1024, files=None):
    contents = {
        "config.json": json.dumps(config).encode(),
        "tokenizer_config.json": b'{"chat_template": "{{ messages }}"}',
        "model.safetensors": safetensors({"embed.weight": ("BF16", [rows, 256])}),
        **(files or {}),
    }
    for name, content in contents.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    return folder


def publish(mirror_folder, name, edition="first", **model):
    """Make it the head of a repository on the mirror, and return its commit."""
    commit = hashlib.sha1(f"{name} {edition}".encode()).hexdigest()
    write_model(mirror_folder / "hub" / name / commit, **model)
    (mirror_folder / "hub" / name / "main").write_text(commit)
    return commit


def write_adapter(folder, config=TINY, rank=8, tensors=None, **settings):
    """It changes each layer's q_proj by nothing."""
    width, prefix = config["hidden_size"], "base_model.model.model.layers"
    factors = {
        f"{prefix}.{layer}.self_attn.q_proj.lora_{half}.weight": ("F32", shape)
        for layer in range(config["num_hidden_layers"])
        for half, shape in (("A", [rank, width]), ("B", [width, rank]))
    }
    folder.mkdir(parents=True, exist_ok=True)
    stated = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": ["q_proj"], **settings}
    (folder / "adapter_config.json").write_text(json.dumps(stated))
    (folder / "adapter_model.safetensors").write_bytes(safetensors(factors | (tensors or {})))
    return folder


def publish_adapter(mirror_folder, name, edition="first", **adapter):
    commit = hashlib.sha1(f"{name} {edition}".encode()).hexdigest()
    write_adapter(mirror_folder / "hub" / name / commit, **adapter)
    (mirror_folder / "hub" / name / "main").write_text(commit)
    return commit


def gguf(metadata, tensors):
    """``tensors`` maps a name to its shape. All are of 16 bits."""

    def value(item):
        if isinstance(item, list):
            return 9, struct.pack("<IQ", value(item[0])[0], len(item)) + b"".join(value(one)[1] for one in item)
        return (
            (8, struct.pack("<Q", len(item)) + item.encode()) if isinstance(item, str) else (4, struct.pack("<I", item))
        )

    header, offset = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)), 0
    for key, item in metadata.items():
        header += value(key)[1] + struct.pack("<I", value(item)[0]) + value(item)[1]
    for name, shape in tensors.items():
        header += value(name)[1] + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 1, offset)
        offset += 2 * math.prod(shape)
    return header + bytes(-len(header) % 32 + offset)


GGUF_METADATA = {
    "general.architecture": "llama",
    "tokenizer.ggml.tokens": ["a", "b"],
    "tokenizer.chat_template": "{{ tools }}",
    "llama.block_count": 2,
    "llama.embedding_length": 256,
    "llama.context_length": 16384,
    "llama.feed_forward_length": 512,
    "llama.attention.head_count": 4,
    "llama.attention.head_count_kv": 2,
}
GGUF_TENSORS = {"token_embd.weight": [256, 64]}
GGUF_TENSORS |= {f"blk.{layer}.attn_{name}.weight": [256, 128] for layer in (0, 1) for name in "kv"}
TINY_GGUF = gguf(GGUF_METADATA, GGUF_TENSORS)
