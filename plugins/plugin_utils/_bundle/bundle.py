"""A bundle as a deployment reads it: wheels or an image for each platform, and models, with a manifest of checksums."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

from ...module_utils._base import paths
from ...module_utils._base.errors import OperatorError
from ...module_utils._base.system import read_record, to_json, write_text
from ...module_utils._contracts.install import BUNDLE_FORMAT_VERSION, BundledPlatform, Manifest, Overlay
from ...module_utils._contracts.model import AdapterInfo, File, ModelInfo, ModelName
from ...module_utils._install.model_files import inside, is_intact
from .._base.refusal import Refusal
from .._base.run_cache import RunCache

MANIFEST = "manifest.json"
Kind = TypeVar("Kind", ModelInfo, AdapterInfo)


def wheel_folder(root: Path, platform: str) -> Path:
    return root / "wheels" / platform


def addon_folder(root: Path, platform: str, key: str) -> Path:
    return root / "addons" / platform / key


def source_folder(root: Path) -> Path:
    return root / "sources"


def image_folder(root: Path, arch: str, reference: str) -> Path:
    """Named by the digest too, since platforms of one architecture may have different images."""
    return root / "images" / f"{arch}-{reference.rpartition(':')[2][:12]}"


def model_folder(root: Path, model: ModelName) -> Path:
    return root / "models" / paths.model_folder(model).name


@dataclass(frozen=True)
class Bundle:
    root: Path
    manifest: Manifest
    cache: RunCache

    def model(self, name: str, revision: str | None) -> ModelInfo:
        held = [(entry["asked_as"], entry["model"]) for entry in self.manifest["models"]]
        return _find(held, name, revision, "that model, or set vllm_model_revision")

    def adapter(self, name: str, revision: str | None) -> AdapterInfo:
        held = [(entry["asked_as"], entry["model"]) for entry in self.manifest.get("adapters", [])]
        return _find(held, name, revision, "that adapter")

    def platform(self, name: str, version: str) -> BundledPlatform:
        if self.manifest["version"] != version:
            text = f"The bundle holds vLLM {self.manifest['version']}, but vllm_version is {version}. Make them agree."
            raise Refusal("bundle", text)
        if name not in self.manifest["platforms"]:
            text = f"The bundle has nothing for {name}, only for {', '.join(self.manifest['platforms'])}."
            raise Refusal("bundle", f"{text} Add it to vllm_bundle_platforms, and make the bundle again.")
        return self.manifest["platforms"][name]

    def addon_wheels(self, platform: str, overlay: Overlay) -> list[File]:
        entry = self.manifest["platforms"][platform].get("addons", {}).get(overlay["key"])
        if not entry or entry["requirements"] != overlay["requirements"]:
            text = f"The bundle lacks {overlay['title']} for {platform}."
            raise Refusal("bundle", f"{text} Make it again, with the variables that this host has now.")
        return entry["wheels"]

    def verified(self, folder: str, files: list[File]) -> str:
        """The folder, once each of its files has been checked. Many hosts share one check."""

        def damaged() -> list[str]:
            return [file["path"] for file in files if not is_intact(inside(Path(folder), file["path"]), file)]

        for path in self.cache.get(["bundle", folder], damaged):
            raise Refusal("bundle", f"{folder}/{path} is missing or damaged. Copy the bundle again.")
        return folder


def _find(held: list[tuple[str | None, Kind]], name: str, revision: str | None, fix: str) -> Kind:
    for asked_as, model in held:
        if model["name"] == name and revision in (None, model["revision"], asked_as):
            return model
    names = ", ".join(f"{model['name']} at {model['revision']}" for _asked_as, model in held)
    text = f"The bundle lacks {name}{f' at {revision}' if revision else ''}; it holds {names or 'none'}."
    raise Refusal("bundle", f"{text} Make it again with {fix}.")


def read_manifest(root: Path) -> Manifest | None:
    return cast(Manifest | None, read_record(root / MANIFEST, BUNDLE_FORMAT_VERSION))


def write_manifest(root: Path, manifest: Manifest) -> None:
    write_text(root / MANIFEST, to_json(manifest))


def damaged_files(cache: RunCache, folder: Path, files: list[File]) -> list[Path]:
    """Those that are missing too. A run reads each file once, unless it changes."""

    def intact(path: Path, file: File) -> bool:
        return cache.get(["intact", str(path), path.stat().st_mtime_ns, file], lambda: is_intact(path, file))

    located = ((folder / file["path"], file) for file in files)
    return [path for path, file in located if not (path.exists() and intact(path, file))]


def open_bundle(root: Path, cache: RunCache) -> Bundle:
    try:
        manifest = read_manifest(root)
    except OperatorError as error:
        raise Refusal("bundle", error.text.replace("Delete it, and deploy again", "Copy the bundle again")) from None
    if manifest is None:
        raise Refusal("bundle", f"vllm_bundle is {root}, which has no {MANIFEST}. Name the folder that bundle wrote.")
    return Bundle(root, manifest, cache)
