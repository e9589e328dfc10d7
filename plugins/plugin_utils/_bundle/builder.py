"""Fills a bundle on a connected machine. It only adds, so a rerun resumes and several groups can share one."""

from __future__ import annotations

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._base.downloads import environment
from ...module_utils._base.job import Progress
from ...module_utils._base.paths import fingerprint
from ...module_utils._base.system import delete, make_folder, run, to_json, write_text
from ...module_utils._contracts.install import (
    BUNDLE_FORMAT_VERSION,
    BundledAdapter,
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
from .._engines.vllm.runtime import WHEEL_ARCHES, runtime_origin
from .._settings.variables import ServiceChoice, Variables
from .bundle import MANIFEST, model_folder, read_manifest, wheel_folder
from .locked_wheels import fetch_locked_wheels

# The newest glibc that a wheel for each system may ask for. Debian 13 has 2.41, which uv cannot yet resolve for.
GLIBC = {"debian-12": "2.36", "debian-13": "2.40", "ubuntu-24.04": "2.39", "rhel-9": "2.34", "rhel-10": "2.39"}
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
        if not check_mode:
            for name in stale:
                manifest["platforms"][name] = self._gather_wheels(name)
                write_text(self.root / MANIFEST, to_json(manifest))
            for entry in lacking:
                self._gather_model(entry["model"])
                manifest["models"] = [entry, *(other for other in manifest["models"] if other != entry)]
                write_text(self.root / MANIFEST, to_json(manifest))
            for adapter in adapters:
                self._gather_model(adapter["model"])
                manifest["adapters"] = [adapter, *(other for other in manifest.get("adapters", []) if other != adapter)]
                write_text(self.root / MANIFEST, to_json(manifest))
        return bool(stale or lacking or adapters)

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
        platform, folder, spec = platforms.describe_platform(system), wheel_folder(self.root, name), self._spec()
        self.progress(f"{name}: resolving and downloading the wheels")
        make_folder(folder.parent)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch_name:
            scratch = Path(scratch_name)
            env = uv.download_environment(self.variables.install.download_env, scratch)
            requirements, options, index_env = resolver_arguments(spec, Target(arch, GLIBC[system]), env, scratch)
            target = [f"--python-version={platform['python']}", "--only-binary=:all:"]
            tag = GLIBC[system].replace(".", "_")
            lock = scratch / "pylock.toml"
            with requirements.open("a", encoding="utf-8") as file:
                file.write(f"uv=={uv.VERSION}\n")
            resolve: list[str | Path] = [
                uv.ensure_uv(scratch, env),
                "pip",
                "compile",
                requirements,
                *options,
                *target,
                f"--python={sys.executable}",
            ]
            run(
                [*resolve, f"--python-platform={arch}-manylinux_{tag}", "--quiet", f"--output-file={lock}"],
                f"uv could not resolve vLLM for {name}.",
                {**index_env, **env, "UV_CACHE_DIR": str(scratch / "cache")},
            )
            logins = [spec["release_url"], spec["torch_index_url"], env.get("UV_DEFAULT_INDEX"), *spec["packages"]]
            wheels = fetch_locked_wheels(lock, scratch / "wheels", env, logins, self.progress)
            delete(folder)
            (scratch / "wheels").rename(folder)
        return {"recipe": self._recipe(), "os_packages": [*platform["packages"], GATEWAY_PACKAGE], "wheels": wheels}
