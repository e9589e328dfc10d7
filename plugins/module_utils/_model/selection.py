"""Which of a repository's files an engine needs: one set of weights, the tokenizer and the configs."""

from __future__ import annotations

import re

from .._contracts.model import File
from . import mistral
from .documents import LARGEST_INDEX, Documents

SUPPORT_FILE = re.compile(r"[^/.][^/]*\.(json|txt|model|tiktoken|jinja|py)")
# Sentence-transformers keeps its pooling and projection steps in numbered folders.
MODULE_FILE = re.compile(r"\d+_\w+/[\w.-]+\.(json|safetensors)")
OPENVINO_FILE = re.compile(r"openvino_\w+\.(xml|bin)")


def weight_files(documents: Documents) -> list[str]:
    for name in ("model.safetensors", "pytorch_model.bin"):
        shards = documents.optional(f"{name}.index.json", LARGEST_INDEX).get("weight_map")
        if isinstance(shards, dict):
            wanted = sorted(set(map(str, shards.values())))
            missing = [path for path in wanted if path not in documents.files]
            # A folder of metadata alone is fine for planning; half of the shards is a broken copy.
            if missing and missing != wanted:
                raise documents.invalid(missing[0], f"is named in {name}.index.json, but is missing")
            if not missing:
                return wanted
        pattern = r"[^/]+\.safetensors" if name.endswith(".safetensors") else r"pytorch_model[^/]*\.bin"
        found: list[str] = (
            [name] if name in documents.files else sorted(p for p in documents.files if re.fullmatch(pattern, p))
        )
        if found:
            return found
    return []


def needed_files(documents: Documents, weights: list[str]) -> list[File]:
    own_format = mistral.is_mistral_format(documents)
    return [
        file
        for path, file in sorted(documents.files.items())
        if path in weights
        or SUPPORT_FILE.fullmatch(path)
        or MODULE_FILE.fullmatch(path)
        or (not weights and OPENVINO_FILE.fullmatch(path))
        or (own_format and mistral.TOKENIZER.fullmatch(path))
    ]
