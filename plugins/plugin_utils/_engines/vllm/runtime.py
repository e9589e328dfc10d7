"""Names a vLLM installation by what goes into it, so that a new one is built beside the old."""

from __future__ import annotations

import json
from typing import Any

from ....module_utils._base.paths import fingerprint
from ..._base.meaning import code_in, settings_in
from ..._base.refusal import Refusal
from ..._base.templates import ROLES
from ..._deploy.bundle import Bundle
from ..._settings.variables import Install
from .versions import version_table

PINS = ROLES / "vllm" / "files" / "pins"
PACKAGE = ROLES / "vllm" / "files" / "cpuserve_vllm"
USUAL_WHEEL_GLIBC = "2.34"
NEEDS = {"pip": "pip_packages", "existing": "existing_path", "bundle": "bundle"}


def pins(version: str) -> dict[str, str]:
    """Empty for a version that the collection has not resolved."""
    files = {kind: PINS / f"{version}-{kind}.txt" for kind in ("constraints", "excludes")}
    return {kind: path.read_text(encoding="utf-8") if path.exists() else "" for kind, path in files.items()}


def plugin_names(version: str) -> list[str]:
    """As VLLM_PLUGINS names them."""
    return [f"cpuserve_{patch}" for patch in _patches(version)]


def plugin(version: str) -> dict[str, str]:
    """Path -> text: the self-test, and the patches that this version needs, each declared as a plugin of vLLM's."""
    points = (f"cpuserve_{patch} = {PACKAGE.name}.{patch}:register\n" for patch in _patches(version))
    return {
        **{f"{PACKAGE.name}/{module}.py": _source(module) for module in ("__init__", "self_test", *_patches(version))},
        f"{PACKAGE.name}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {PACKAGE.name}\nVersion: 1\n",
        f"{PACKAGE.name}-1.dist-info/entry_points.txt": f"[vllm.general_plugins]\n{''.join(points)}",
    }


def _patches(version: str) -> list[str]:
    """They reach into vLLM, so a version whose source has not been read goes without."""
    table = version_table(version)
    return table.install.patches if table else []


def _source(module: str) -> str:
    return (PACKAGE / f"{module}.py").read_text(encoding="utf-8")


def install_notes(install: Install, arch: str) -> list[str]:
    """What an operator should know before a release is installed."""
    table = version_table(install.version)
    if install.install_source != "release":
        return []
    if table is None:
        return [f"vLLM {install.version} has no pinned dependencies, so later hosts may get newer ones."]
    if table.install.needs_triton and arch == "x86_64" and install.release_url != Install().release_url:
        return [f"vLLM {install.version} also fetches Triton from github.com, whatever vllm_release_url says."]
    return []


def runtime_spec(install: Install, platform: dict[str, Any], arch: str, bundle: Bundle | None) -> dict[str, Any]:
    """Free of secrets. Mirrors are left out of the name: the same files come from each."""
    source = install.install_source
    if source in NEEDS and not getattr(install, NEEDS[source]):
        raise Refusal("invalid_setting", f"vllm_install_source is {source}, so vllm_{NEEDS[source]} must be set.")
    bundled = bundle.platform(f"{platform['name']}-{arch}", install.version) if bundle and source == "bundle" else {}

    def name(pinned: dict[str, str], patches: object) -> str:
        contents = {
            # The pins were resolved for the official wheel. Another build has dependencies of its own.
            "release": [install.release_sha256, *map(settings_in, pinned.values())],
            "pip": install.pip_packages,
            "existing": install.existing_path,
            "bundle": bundled.get("wheels"),
        }[source]
        return f"{install.version}-{fingerprint([json.dumps([source, platform['python'], contents, patches])])[:8]}"

    return {
        "id": name(pins(install.version), [code_in(_source(patch)) for patch in _patches(install.version)]),
        "id_in_0_1": name(*_additions_in_0_1(install.version)),
        "source": source,
        "version": install.version,
        "python": platform["python"],
        "own_python": platform["own_python"],
        "existing_path": install.existing_path if source == "existing" else None,
        **({"bundled_in": bundled["folder"], "wheels": bundled["wheels"]} if bundled else {}),
    }


def _additions_in_0_1(version: str) -> tuple[dict[str, str], str]:
    """The pins and the plugin with which release 0.1.0 of the collection installed, and so named, that version."""
    if version != "0.32.0":
        return pins(""), ""
    return pins(version), (PINS / "0.1.0-plugin.txt").read_text(encoding="utf-8")


def runtime_origin(install: Install) -> dict[str, Any]:
    """Where it comes from. These URLs may hold passwords."""
    table = version_table(install.version)
    from_mirror = install.torch_index_url and install.install_source == "release"
    return {
        "release_url": install.release_url,
        "release_sha256": install.release_sha256,
        "torch_index_url": install.torch_index_url,
        "packages": install.pip_packages,
        "wheel_glibc": table.install.wheel_glibc if table else USUAL_WHEEL_GLIBC,
        "advice": f" vllm_torch_index_url must have torch {table.install.torch}+cpu." if table and from_mirror else "",
        "plugin": plugin(install.version),
        **pins("" if install.install_source == "pip" else install.version),
    }
