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
