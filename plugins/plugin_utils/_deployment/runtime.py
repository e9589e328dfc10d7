"""Names a vLLM installation by what goes into it, so that a new one is built beside the old."""

from __future__ import annotations

import json
from typing import Any

from ...module_utils._service.paths import fingerprint
from .._planner.refusal import Refusal
from .._planner.settings import TESTED_VERSION
from .._templates import ROLES
from .bundle import Bundle
from .variables import Install

PINS = ROLES / "vllm" / "files" / "pins"
NEEDS = {"pip": "pip_packages", "existing": "existing_path", "bundle": "bundle"}


def pins(version: str) -> dict[str, str]:
    """Empty for a version that the collection has not resolved."""
    files = {kind: PINS / f"{version}-{kind}.txt" for kind in ("constraints", "excludes")}
    return {kind: path.read_text(encoding="utf-8") if path.exists() else "" for kind, path in files.items()}


def restart_plugin(version: str) -> str:
    """It reaches into vLLM, so a version that has not been run goes without."""
    return (ROLES / "vllm/files/cpuserve_restart.py").read_text(encoding="utf-8") if version == TESTED_VERSION else ""


def runtime_spec(install: Install, platform: dict[str, Any], arch: str, bundle: Bundle | None) -> dict[str, Any]:
    """Free of secrets. Mirrors are left out of the name: the same files come from each."""
    source = install.install_source
    if source in NEEDS and not getattr(install, NEEDS[source]):
        raise Refusal("invalid_setting", f"vllm_install_source is {source}, so vllm_{NEEDS[source]} must be set.")
    bundled = bundle.platform(f"{platform['name']}-{arch}", install.version) if bundle and source == "bundle" else {}
    # The pins were resolved for the official wheel. Another build has dependencies of its own.
    pinned = pins(install.version if source == "release" else "")
    contents = {
        "release": [
            install.release_sha256,
            *([line for line in text.splitlines() if line[:1] != "#"] for text in pinned.values()),
        ],
        "pip": install.pip_packages,
        "existing": install.existing_path,
        "bundle": bundled.get("wheels"),
    }[source]
    digest = fingerprint([json.dumps([source, platform["python"], contents, restart_plugin(install.version)])])
    return {
        "id": f"{install.version}-{digest[:8]}",
        "source": source,
        "version": install.version,
        "python": platform["python"],
        "own_python": platform["own_python"],
        "existing_path": install.existing_path if source == "existing" else None,
        **({"bundled_in": bundled["folder"], "wheels": bundled["wheels"]} if bundled else {}),
    }


def runtime_origin(install: Install) -> dict[str, Any]:
    """Where it comes from. These URLs may hold passwords."""
    return {
        "release_url": install.release_url,
        "release_sha256": install.release_sha256,
        "torch_index_url": install.torch_index_url,
        "packages": install.pip_packages,
        "plugin": restart_plugin(install.version),
        **pins("" if install.install_source == "pip" else install.version),
    }
