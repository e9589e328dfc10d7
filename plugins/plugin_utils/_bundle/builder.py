"""Fills a bundle on a connected machine. It only adds, so a rerun resumes and several groups can share one."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._base.downloads import environment
from ...module_utils._base.job import Progress
from ...module_utils._base.paths import fingerprint
from ...module_utils._base.system import delete, to_json, write_text
from ...module_utils._contracts.install import (
    BUNDLE_FORMAT_VERSION,
    BundledAdapter,
    BundledAddon,
    BundledModel,
    BundledPlatform,
    InstallSource,
    Manifest,
    Wanted,
)
from ...module_utils._contracts.model import File, Stored
from ...module_utils._install import uv
from ...module_utils._install.model_files import download_model, is_intact
from ...module_utils._install.requirements import Target, resolver_arguments
from ...module_utils._model.adapter import describe_adapter
from ...module_utils._model.describe import describe
from ...module_utils._model.sources import Hub, is_folder
from ...module_utils._service.survey import GATEWAY_PACKAGE
from ...module_utils._system import platforms
from .._base.refusal import Refusal, did_you_mean
from .._base.run_cache import RunCache
from .._engines.hosting import Recipe
from .._engines.registry import find_engine
from .._engines.vllm.runtime import WHEEL_ARCHES, runtime_origin
from .._settings.variables import ServiceChoice, Variables
from .bundle import MANIFEST, addon_folder, model_folder, read_manifest, wheel_folder
from .wheel_fetcher import GLIBC, WheelFetcher

PLATFORMS = [f"{name}-{arch}" for name in GLIBC for arch in WHEEL_ARCHES]


@dataclass(frozen=True)
class BundleBuilder:
    root: Path
    variables: Variables
    cache: RunCache
    progress: Progress

    def build(self, platform_names: list[str], check_mode: bool) -> bool:
        for name in platform_names:
            if name not in PLATFORMS:
                raise Refusal("bundle", f"A bundle cannot be made for {name}. {did_you_mean(name, PLATFORMS)}")
        version = self.variables.install.version
        empty: Manifest = {"format_version": BUNDLE_FORMAT_VERSION, "version": version, "platforms": {}, "models": []}
        manifest = read_manifest(self.root) or empty
        if manifest["version"] != version:
            raise Refusal("bundle", f"{self.root} holds vLLM {manifest['version']}. Name another folder for {version}.")
        stale = [name for name in platform_names if not self._has_wheels(manifest["platforms"].get(name), name)]
        named = (one for choice in self.variables.choices.values() for one in (choice, choice.draft) if one)
        choices = [choice for choice in named if choice.model and not is_folder(choice.model)]
        entries = [self._model_entry(manifest, choice) for choice in choices]
        lacking = [entry for entry in entries if entry not in manifest["models"] or self._damaged_files(entry["model"])]
        adapters = self._lacking_adapters(manifest.get("adapters", []))
        addons = [(name, one) for name in platform_names for one in self._lacking_addons(manifest, name)]
        if not check_mode:
            for name in stale:
                held = manifest["platforms"][name].get("addons") if name in manifest["platforms"] else None
                manifest["platforms"][name] = self._gather_wheels(name)
                if held:
                    manifest["platforms"][name]["addons"] = held
                write_text(self.root / MANIFEST, to_json(manifest))
            for name, recipe in addons:
                manifest["platforms"][name].setdefault("addons", {})[recipe.key] = self._gather_addon(name, recipe)
                write_text(self.root / MANIFEST, to_json(manifest))
            for entry in lacking:
                self._gather_model(entry["model"])
                manifest["models"] = [entry, *(other for other in manifest["models"] if other != entry)]
                write_text(self.root / MANIFEST, to_json(manifest))
            for adapter in adapters:
                self._gather_model(adapter["model"])
                manifest["adapters"] = [adapter, *(other for other in manifest.get("adapters", []) if other != adapter)]
                write_text(self.root / MANIFEST, to_json(manifest))
        return bool(stale or addons or lacking or adapters)

    def _lacking_addons(self, manifest: Manifest, name: str) -> Iterator[Recipe]:
        held = manifest["platforms"][name].get("addons", {}) if name in manifest["platforms"] else {}
        services = map(self.variables.service_settings, self.variables.choices)
        recipes = filter(None, (find_engine(one.engine).recipe(bool(one.disk_cache_size)) for one in services))
        for key, recipe in {recipe.key: recipe for recipe in recipes}.items():
            if recipe.program:
                text = (
                    f"A bundle cannot hold {recipe.title}. Unpack it on the hosts, and name it as vllm_existing_path."
                )
                raise Refusal("bundle", text)
            is_current = key in held and held[key]["requirements"] == recipe.requirements
            if not is_current or self._damaged(addon_folder(self.root, name, key), held[key]["wheels"]):
                yield recipe

    def _lacking_adapters(self, held: list[BundledAdapter]) -> list[BundledAdapter]:
        named = (one for choice in self.variables.choices.values() for one in choice.adapter_choices.values())
        entries = (
            self._adapter_entry(held, str(one.model), one.model_revision)
            for one in named
            if not is_folder(str(one.model))
        )
        return [entry for entry in entries if entry not in held or self._damaged_files(entry["model"])]

    def _adapter_entry(self, held: list[BundledAdapter], name: str, revision: str | None) -> BundledAdapter:
        for entry in held:
            if entry["model"]["name"] == name and revision in (None, entry["model"]["revision"]):
                return entry
        adapter = self.cache.get(
            ["bundled adapter", name, revision], lambda: describe_adapter(self._hub(name, revision))
        )
        return {"asked_as": revision, "model": adapter}

    def _spec(self) -> Wanted:
        install = self.variables.install
        # The hosts install from the bundle, and the bundle from wherever the packages are published.
        source: InstallSource = "pip" if install.pip_packages else "release"
        origin = runtime_origin(install.model_copy(update={"install_source": source}))
        return {**origin, "source": source, "version": install.version}

    def _recipe(self) -> str:
        spec = self._spec()
        parts = [uv.VERSION, spec["packages"], spec["constraints"], spec["release_sha256"], *spec["extra_packages"]]
        return fingerprint([json.dumps(parts)])[:12]

    def _has_wheels(self, entry: BundledPlatform | None, name: str) -> bool:
        if not entry or entry["recipe"] != self._recipe():
            return False
        return not self._damaged(wheel_folder(self.root, name), entry["wheels"])

    def _damaged_files(self, model: Stored) -> list[Path]:
        return self._damaged(model_folder(self.root, model), model["files"])

    def _damaged(self, folder: Path, files: list[File]) -> list[Path]:
        def intact(path: Path, file: File) -> bool:
            key = ["intact", str(path), path.stat().st_mtime_ns, file]
            return bool(self.cache.get(key, lambda: is_intact(path, file)))

        located = ((folder / file["path"], file) for file in files)
        return [path for path, file in located if not (path.exists() and intact(path, file))]

    def _hub(self, name: str, revision: str | None) -> Hub:
        install = self.variables.install
        return Hub(name, revision, install.hf_token, environment(install.download_env), self.progress)

    def _model_entry(self, manifest: Manifest, choice: ServiceChoice) -> BundledModel:
        """As on a host, an unset revision means the one that is there already."""
        for entry in manifest["models"]:
            if entry["model"]["name"] == choice.model and choice.model_revision in (None, entry["model"]["revision"]):
                return entry
        key = ["bundled model", choice.model, choice.model_revision]
        model = self.cache.get(key, lambda: describe(self._hub(str(choice.model), choice.model_revision)))
        return {"asked_as": choice.model_revision, "model": model}

    def _gather_model(self, model: Stored) -> None:
        for path in self._damaged_files(model):
            delete(path)
        download_model(
            self._hub(model["name"], model["revision"]), model_folder(self.root, model), model["files"], self.progress
        )

    def _gather_wheels(self, name: str) -> BundledPlatform:
        system, _, arch = name.rpartition("-")
        spec = self._spec()
        self.progress(f"{name}: resolving and downloading the wheels")
        with WheelFetcher.working_for(wheel_folder(self.root, name), self.variables.install.download_env) as fetcher:
            target = Target(arch, GLIBC[system])
            requirements, options, index_env = resolver_arguments(spec, target, fetcher.env, fetcher.scratch)
            with requirements.open("a", encoding="utf-8") as file:
                file.write(f"uv=={uv.VERSION}\n")
            lock = fetcher.resolve("vLLM", name, [requirements, *options], index_env)
            wheels = fetcher.fetch(
                lock, [spec["release_url"], spec["torch_index_url"], *spec["packages"]], self.progress
            )
        packages = [*platforms.describe_platform(system)["packages"], GATEWAY_PACKAGE]
        return {"recipe": self._recipe(), "os_packages": packages, "wheels": wheels}

    def _gather_addon(self, name: str, recipe: Recipe) -> BundledAddon:
        self.progress(f"{name}: downloading {recipe.title}")
        folder = addon_folder(self.root, name, recipe.key)
        with WheelFetcher.working_for(folder, self.variables.install.download_env) as fetcher:
            write_text(fetcher.scratch / "requirements.txt", "\n".join(recipe.requirements))
            lock = fetcher.resolve(recipe.title, name, [fetcher.scratch / "requirements.txt", "--no-deps"], {})
            return {"requirements": recipe.requirements, "wheels": fetcher.fetch(lock, [], self.progress)}
