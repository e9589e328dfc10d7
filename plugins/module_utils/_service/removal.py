"""Takes the collection's services and files off a host."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from . import firewall, gateway, instances, paths, selinux, systemd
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
            *(path for folder in (paths.OPT, paths.CACHES, paths.LOGS) for path in _deletable(folder)),
            *filter(paths.is_downloaded_model, children(paths.MODELS) if models else []),
        ]
    found.append(firewall.record_path(paths.FLEET_GATEWAY if fleet else paths.HOST_GATEWAY))
    found += [] if other_gateway_exists(fleet) else [paths.NEEDRESTART_RULE]
    return [path for path in found if path.exists() or path.is_symlink()]


def _deletable(folder: Path) -> list[Path]:
    """A mount point, such as one that lifts noexec, is the operator's, and is only emptied."""
    return children(folder) if attempt(["mountpoint", "--quiet", folder])[0] == 0 else [folder]


def policy_is_doomed(fleet: bool) -> bool:
    return not other_gateway_exists(fleet) and selinux.installed_checksum() is not None


def other_gateway_exists(fleet: bool) -> bool:
    """A host's two gateways share one user, one SELinux module and one rule for needrestart."""
    return (paths.ETC / (paths.HOST_GATEWAY if fleet else paths.FLEET_GATEWAY)).exists()


def remove(fleet: bool, models: bool, drain_timeout: int, progress: Progress) -> dict[str, Any]:
    targets, policy = doomed(fleet, models), policy_is_doomed(fleet)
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
    if policy:
        selinux.remove_module()
    for folder in (paths.ETC, paths.MODELS, paths.DATA, *list(paths.NEEDRESTART_RULE.parents)[:2]):
        if folder.is_dir() and not children(folder):
            attempt(["rmdir", folder])  # fails harmlessly on a mount point
    return {
        "changed": bool(targets) or policy,
        "removed": [str(path) for path in targets],
        "gateway_left": other_gateway_exists(fleet),
        "notes": rotation.warnings,
    }
