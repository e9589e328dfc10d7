"""Deletes what neither the running configuration nor the one before it uses."""

from __future__ import annotations

from pathlib import Path

from .._base import paths
from .._base.system import children, delete
from . import configs


def prune() -> None:
    keep: set[Path] = set()
    for config in filter(None, map(configs.linked, configs.LINKS)):
        keep.add(paths.CONFIGS / config)
        for uses in (configs.record_of(config) or {}).get("uses", {}).values():
            keep |= {paths.RUNTIMES / uses["runtime"], paths.CACHES / uses["cache"], Path(uses["model"])}
    for parent in (paths.CONFIGS, paths.RUNTIMES, paths.CACHES, paths.MODELS):
        for path in children(parent):
            # What an operator put among the models has no revision in its name, and is not ours to delete.
            ours = parent != paths.MODELS or paths.is_downloaded_model(path)
            if ours and path not in keep:
                delete(path)
