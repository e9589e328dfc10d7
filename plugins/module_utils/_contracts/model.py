"""A model's metadata, as model_info returns it. It is stored in each host's record, and in bundles."""

from __future__ import annotations

from typing import Literal, TypedDict

FORMAT_VERSION = 1


class _Listed(TypedDict):
    path: str
    size: int


class File(_Listed, total=False):
    """With a checksum where its source knows one."""

    sha256: str | None
    git_sha1: str | None


class ModelName(TypedDict):
    name: str
    source: Literal["hub", "folder"]
    revision: str | None


class ModelInfo(ModelName):
    max_context: int
    kv_bytes_per_token: int
    has_weights: bool
    files: list[File]
    format_version: int
