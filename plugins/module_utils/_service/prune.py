"""Deletes what neither the running configuration nor the one before it uses, but for what cannot be fetched again."""

from __future__ import annotations

from pathlib import Path

from .._base import paths
from .._base.system import children, delete, write_text
from .._install.kinds import uninstall
from . import configs, history, models


def prune() -> list[str]:
    """Returns notes for the operator."""
    keep: set[Path] = set()
    models_in_use: list[Path] = []
    for config in filter(None, map(configs.linked, configs.LINKS)):
        keep.add(paths.CONFIGS / config)
        record = configs.record_of(config)
        for uses in record["uses"].values() if record else ():
            keep |= {paths.RUNTIMES / uses["runtime"], paths.RUNTIMES / uses["overlay"], paths.CACHES / uses["cache"]}
        models_in_use += [folder for folder, _model in models.models_in(record)] if record else []
    models.list_earlier_downloads()
    # Models go first, because only the old records know of those in a folder that is no longer the one in use.
    notes = models.discard([model for model in models.own_downloads() if not models.is_among(model, models_in_use)])
    # These hold what users have asked, so they are not kept for a rollback.
    for folder in set(configs.stored_disk_caches()) - configs.disk_caches_of(configs.linked(configs.CURRENT)):
        delete(folder)
    for config in {event["config"] for event in history.read_history()} - set(map(configs.linked, configs.LINKS)):
        write_text(paths.CONFIGS / config / configs.PRUNED, "")
        record = configs.record_of(config)
        # An overlay holds the code of the release that made it, which a later one could not make again.
        overlays = (
            uses["overlay"]
            for uses in (record["uses"].values() if record else ())
            if uses["overlay"] != uses["runtime"]
        )
        keep |= {paths.CONFIGS / config, *(paths.RUNTIMES / overlay for overlay in overlays)}
    for path in (*children(paths.CONFIGS), *children(paths.RUNTIMES), *paths.own_children(paths.CACHES)):
        if path not in keep:
            uninstall(path) if path.parent == paths.RUNTIMES else delete(path)
    return notes
