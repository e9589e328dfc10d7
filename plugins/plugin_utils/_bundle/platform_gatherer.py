"""Adds to a bundle what one platform installs: vLLM's wheels or its image, and the wheels of overlays."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from ...module_utils._base.paths import fingerprint
from ...module_utils._base.system import delete, write_text
from ...module_utils._contracts.install import (
    BundledPlatform,
    InstallSource,
    Overlay,
    Wheel,
)
from ...module_utils._contracts.model import File
from ...module_utils._contracts.survey import Platform
from ...module_utils._install import uv
from ...module_utils._install.requirements import Target, resolver_arguments
from ...module_utils._service.survey import GATEWAY_PACKAGE
from ...module_utils._system import platforms
from .._base.refusal import Refusal
from .._engines.hosting import Distribution
from .._engines.registry import find_engine
from .bundle import addon_folder, damaged_files, image_folder, wheel_folder, write_manifest
from .gatherer import Gatherer
from .registry import Registry
from .sources import published_source, wheel_origin
from .wheel_fetcher import GLIBC, WheelFetcher


@dataclass(frozen=True)
class PlatformGatherer(Gatherer):
    # As in debian-12-x86_64.
    name: str

    def is_due(self) -> bool:
        return bool(self._lacking_overlays()) or not self._is_whole()

    def gather(self) -> None:
        if not self._is_whole():
            self._replace_runtime()
        entry = self.manifest["platforms"][self.name]
        for overlay in self._lacking_overlays():
            folder, requirements = addon_folder(self.root, self.name, overlay["key"]), overlay["requirements"]
            hashed = overlay["hashed_requirements"].splitlines()
            wheels = self._gather_packages(folder, overlay["title"], entry, hashed, "--no-deps")
            entry.setdefault("addons", {})[overlay["key"]] = {"requirements": requirements, "wheels": wheels}
            write_manifest(self.root, self.manifest)

    @property
    def _system(self) -> str:
        return self.name.rpartition("-")[0]

    @property
    def _arch(self) -> str:
        return self.name.rpartition("-")[2]

    @property
    def _platform(self) -> Platform:
        return platforms.describe_platform(self._system)

    @property
    def _distribution(self) -> Distribution:
        return find_engine().distribution(self.variables.install.version)

    @property
    def _image_name(self) -> str:
        return self.variables.install.image or str(self._distribution.image)

    @property
    def _source(self) -> InstallSource:
        """The hosts install from the bundle, and the bundle from wherever the engine is published."""
        install = self.variables.install
        if install.pip_packages and install.install_source != "image":
            return "pip"
        # Without the internet, uv cannot fetch a Python for the wheels.
        if not self._platform["own_python"]:
            return "image"
        return published_source(self._distribution, install, GLIBC[self._system])

    @property
    def _recipe(self) -> str:
        install, source = self.variables.install, self._source
        constraints = cast(Wheel, self._distribution.wheel)["constraints"] if source == "release" else ""
        for_wheels = [uv.VERSION, install.pip_packages, constraints, install.release_sha256]
        parts = [self._image_name] if source == "image" else for_wheels
        return fingerprint([json.dumps([*parts, *install.extra_packages])])[:12]

    def _is_whole(self) -> bool:
        entry = self.manifest["platforms"].get(self.name)
        if not entry or entry["recipe"] != self._recipe:
            return False
        image = entry.get("image")
        if image and damaged_files(self.cache, image_folder(self.root, self._arch, image["reference"]), image["files"]):
            return False
        return not damaged_files(self.cache, wheel_folder(self.root, self.name), entry["wheels"])

    def _lacking_overlays(self) -> list[Overlay]:
        entry = self.manifest["platforms"].get(self.name)
        held = entry.get("addons", {}) if entry else {}
        return [
            overlay
            for key, overlay in {overlay["key"]: overlay for overlay in self._overlays()}.items()
            if key not in held
            or held[key]["requirements"] != overlay["requirements"]
            or damaged_files(self.cache, addon_folder(self.root, self.name, key), held[key]["wheels"])
        ]

    def _overlays(self) -> Iterator[Overlay]:
        """Those that need wheels."""
        for settings in map(self.variables.service_settings, self.variables.choices):
            engine = find_engine(settings.engine)
            made = engine.distribution(self.variables.install.version)
            if made.archives and not made.build:
                text = (
                    f"A bundle cannot hold {engine.title}. Unpack it on the hosts, and name it as vllm_existing_path."
                )
                raise Refusal("bundle", text)
            if (overlay := engine.overlay(bool(settings.disk_cache_size), "auto"))["requirements"]:
                yield overlay

    def _replace_runtime(self) -> None:
        held = self.manifest["platforms"]
        old, new = held.get(self.name), self._gather_image() if self._source == "image" else self._gather_wheels()
        # Their wheels are for one version of Python.
        if old and "addons" in old and self._python(old) == self._python(new):
            new["addons"] = old["addons"]
        held[self.name] = new
        write_manifest(self.root, self.manifest)
        in_use = {
            image_folder(self.root, name.rpartition("-")[2], entry["image"]["reference"])
            for name, entry in held.items()
            if "image" in entry
        }
        if old and "image" in old:
            folder = image_folder(self.root, self._arch, old["image"]["reference"])
            if folder not in in_use:
                delete(folder)

    def _gather_image(self) -> BundledPlatform:
        install = self.variables.install
        # Every platform gets the digest that the first one got, even if the tag has moved since.
        held = (other["image"]["reference"] for other in self.manifest["platforms"].values() if "image" in other)
        pinned = next((one for one in held if one.partition("@")[0] == self._image_name), self._image_name)
        entry: BundledPlatform = {
            "recipe": self._recipe,
            "os_packages": [*self._platform["image_packages"], GATEWAY_PACKAGE],
            "wheels": [],
            "image": Registry(pinned, install).save(self._arch, self.root, self.progress),
        }
        if extras := install.extra_packages:
            entry["wheels"] = self._gather_packages(
                wheel_folder(self.root, self.name), "vllm_extra_packages", entry, extras
            )
        return entry

    def _gather_wheels(self) -> BundledPlatform:
        install, platform = self.variables.install, self._platform
        if not platform["own_python"]:
            text = f"A bundle cannot hold wheels for {self._system}, whose Python is too old for them."
            raise Refusal("bundle", f"{text} Unset vllm_pip_packages, and it gets an image.")
        origin, wheel = wheel_origin(install, self._source), cast(Wheel, self._distribution.wheel)
        self.progress(f"{self.name}: resolving and downloading the wheels")
        with WheelFetcher.working_for(wheel_folder(self.root, self.name), install.download_env) as fetcher:
            target = Target(self._arch, GLIBC[self._system])
            requirements, options, index_env = resolver_arguments(wheel, origin, target, fetcher.env, fetcher.scratch)
            with requirements.open("a", encoding="utf-8") as file:
                file.write(uv.REQUIREMENT)
            lock = fetcher.resolve("vLLM", self.name, platform["python"], [requirements, *options], index_env)
            wheels = fetcher.fetch(
                lock, [install.release_url, install.torch_index_url, *origin["packages"]], self.progress
            )
        return {"recipe": self._recipe, "os_packages": [*platform["packages"], GATEWAY_PACKAGE], "wheels": wheels}

    def _gather_packages(
        self, folder: Path, title: str, entry: BundledPlatform, requirements: list[str], *options: str
    ) -> list[File]:
        """Wheels for the Python of that platform's runtime."""
        python = self._python(entry)
        if python is None:
            text = f"No label of {self._image_name} says which Python it has, so the bundle cannot hold {title}."
            raise Refusal("bundle", f"{text} Give it the label ai.vllm.build.python-version, as vLLM's own image has.")
        self.progress(f"{self.name}: downloading {title}")
        with WheelFetcher.working_for(folder, self.variables.install.download_env) as fetcher:
            write_text(fetcher.scratch / "requirements.txt", "\n".join(requirements), 0o600)
            lock = fetcher.resolve(title, self.name, python, [fetcher.scratch / "requirements.txt", *options], {})
            return fetcher.fetch(lock, [*requirements], self.progress)

    def _python(self, entry: BundledPlatform) -> str | None:
        return entry["image"]["python"] if "image" in entry else self._platform["python"]
