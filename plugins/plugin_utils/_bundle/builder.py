"""Fills a bundle on a connected machine. It only adds, so a rerun resumes and several groups can share one."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...module_utils._base.job import Progress
from ...module_utils._contracts.install import (
    BUNDLE_FORMAT_VERSION,
    Manifest,
)
from .._base.refusal import Refusal, did_you_mean
from .._base.run_cache import RunCache
from .._settings.variables import Variables
from .bundle import read_manifest
from .gatherer import Gatherer
from .model_gatherer import ModelGatherer
from .platform_gatherer import PlatformGatherer
from .source_gatherer import SourceGatherer
from .sources import distributions_of
from .wheel_fetcher import GLIBC

PLATFORMS = [f"{name}-{arch}" for name in GLIBC for arch in ("x86_64", "aarch64")]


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
        shared = (self.root, manifest, self.variables, self.cache, self.progress)
        are_all_built = all(made.build for made in distributions_of(self.variables))
        gatherers: list[Gatherer] = [
            *(PlatformGatherer(*shared, name) for name in platform_names if not are_all_built),
            SourceGatherer(*shared),
            ModelGatherer(*shared),
        ]
        # All are asked first, so that a misspelt model is refused before any long download.
        due = [gatherer for gatherer in gatherers if gatherer.is_due()]
        if not check_mode:
            for gatherer in due:
                gatherer.gather()
        return bool(due)
