"""What to ask uv for, to get a CPU build of vLLM with the same dependencies on every host."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .system import write_text


def wheel_name(version: str, arch: str) -> str:
    return f"vllm-{version}+cpu-cp38-abi3-manylinux_2_34_{arch}.whl"


def resolver_arguments(spec: Mapping[str, Any], arch: str, folder: Path) -> tuple[Path, list[str], dict[str, str]]:
    """A requirements file, and uv's options and environment. URLs may hold passwords, so none is an argument."""
    if spec["source"] == "pip":
        wanted = spec["packages"]
    else:
        url = f"{spec['release_url'].rstrip('/')}/v{spec['version']}/{wheel_name(spec['version'], arch)}"
        checksum = f"#sha256={spec['release_sha256']}" if spec.get("release_sha256") else ""
        wanted = [f"vllm @ {url}{checksum}"]
    files = {"requirements": "\n".join(wanted), "constraints": spec["constraints"], "excludes": spec["excludes"]}
    for name, text in files.items():
        write_text(folder / f"{name}.txt", f"{text}\n", 0o600)
    options = [f"--{name}={folder / name}.txt" for name in ("constraints", "excludes") if files[name]]
    if spec.get("torch_index_url"):
        # PyTorch's index has old copies of common packages, so the first index to know a name must not win.
        env = {"UV_INDEX": spec["torch_index_url"], "UV_INDEX_STRATEGY": "unsafe-best-match"}
    else:
        env = {"UV_TORCH_BACKEND": "cpu"} if arch in ("x86_64", "aarch64") else {}
    return folder / "requirements.txt", options, env
