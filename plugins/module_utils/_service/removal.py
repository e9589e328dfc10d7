"""Takes the collection's services and files off a host."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from . import gateway, instances, paths, systemd
from .job import Progress
from .rotation import Rotation
from .system import attempt, children, delete


def doomed(fleet: bool, models: bool) -> list[Path]:
    """What exists of what removal deletes."""
    if fleet:
        found = [paths.ETC / paths.FLEET_GATEWAY, paths.UNITS / paths.gateway_unit(paths.FLEET_GATEWAY)]
    else:
        units = [paths.gateway_unit(paths.HOST_GATEWAY), *map(paths.helper_unit, paths.HELPERS)]
        found = [paths.UNITS / unit for unit in (*units, *map(paths.engine_unit, instances.installed_instances()))]
        found += [path for path in children(paths.ETC) if path.name != paths.FLEET_GATEWAY]
        found += [
            paths.OPT,
            paths.CACHES,
            paths.LOGS,
            *filter(paths.is_downloaded_model, children(paths.MODELS) if models else []),
        ]
    return [path for path in found if path.exists() or path.is_symlink()]


def other_gateway_exists(fleet: bool) -> bool:
    """A host's two gateways share one user."""
    return (paths.ETC / (paths.HOST_GATEWAY if fleet else paths.FLEET_GATEWAY)).exists()


def remove(fleet: bool, models: bool, drain_timeout: int, progress: Progress) -> dict[str, Any]:
    targets = doomed(fleet, models)
    rotation = Rotation(drain_timeout, progress)
    if targets and not fleet:
        for helper in paths.HELPERS:
            systemd.retire(paths.helper_unit(helper))
        for instance in instances.installed_instances():
            rotation.take_out(instance)
            instances.uninstall(instance)
    if targets:
        gateway.remove(paths.FLEET_GATEWAY if fleet else paths.HOST_GATEWAY)
        for path in targets:
            delete(path)
        systemd.control("daemon-reload")
    for folder in (paths.ETC, paths.MODELS, paths.DATA):
        if folder.is_dir() and not children(folder):
            attempt(["rmdir", folder])  # fails harmlessly on a mount point
    return {
        "changed": bool(targets),
        "removed": [str(path) for path in targets],
        "gateway_left": other_gateway_exists(fleet),
        "notes": rotation.warnings,
    }
