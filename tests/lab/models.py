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
