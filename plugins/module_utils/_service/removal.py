"""Takes the collection's services and files off a host."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from .._base import paths
from .._base.job import Progress
from .._base.system import children, delete
from .._contracts.results import RemovalResult
from .._gateway import change, files, floating, handover
from .._gateway.rotation import Rotation
from .._install.kinds import uninstall
from .._install.model_sharing import fetched_files, is_claimed_elsewhere
from .._system import firewall, selinux, systemd
from . import configs, instances, models


def doomed(fleet: bool, with_models: bool, models_dir: Path) -> list[Path]:
    """What exists of what removal deletes. With ``fleet`` that is a fleet gateway, and otherwise all else."""
    downloads = models.own_downloads(models_dir) if with_models and not fleet else []
    earlier = models.earlier_downloads() if downloads else {}
    ours = (model for model in downloads if fetched_files(model) or model in earlier)
    return [*_own_files(fleet), *(model for model in ours if not is_claimed_elsewhere(model))]


def _own_files(fleet: bool) -> list[Path]:
    if fleet:
        found = [
            paths.ETC / paths.FLEET_GATEWAY,
            *(paths.UNITS / unit for unit in paths.gateway_units(paths.FLEET_GATEWAY)),
        ]
    else:
        units = [*paths.gateway_units(paths.HOST_GATEWAY), *map(paths.helper_unit, paths.HELPERS)]
        found = [paths.UNITS / unit for unit in (*units, *map(paths.engine_unit, instances.installed_instances()))]
        found += [paths.UNITS / paths.disk_cache_unit(instance) for instance in instances.installed_instances()]
        # Before the records, which alone know where these are.
        found += configs.stored_disk_caches()
        found += [paths.USAGE, paths.REFUSALS.parent]
        found += [path for folder in _shared_folders() for path in paths.own_children(folder)]
    found.append(firewall.record_path(paths.FLEET_GATEWAY if fleet else paths.HOST_GATEWAY))
    found += [] if other_gateway_exists(fleet) else [paths.NEEDRESTART_RULE, paths.MAINTENANCE]
    return [path for path in found if path.exists() or path.is_symlink()]


def _shared_folders() -> list[Path]:
    """The operator may keep files of their own in these, or have mounted one."""
    return [paths.ETC, paths.OPT, paths.CACHES, paths.LOGS]


def policy_is_doomed(fleet: bool) -> bool:
    return not other_gateway_exists(fleet) and selinux.installed_checksum() is not None


def other_gateway_exists(fleet: bool) -> bool:
    """A host's two gateways share one user, one SELinux module and one rule for needrestart."""
    return (paths.ETC / (paths.HOST_GATEWAY if fleet else paths.FLEET_GATEWAY)).exists()


def remove(fleet: bool, with_models: bool, models_dir: Path, drain_timeout: int, progress: Progress) -> RemovalResult:
    targets, policy = _own_files(fleet), policy_is_doomed(fleet)
    downloads = models.own_downloads(models_dir) if with_models and not fleet else []
    rotation = Rotation(drain_timeout, progress)
    if fleet and drain_timeout and (paths.UNITS / paths.FLOATING_UNIT).exists():
        state = files.read_state(paths.FLEET_GATEWAY)
        if state and floating.holds(state) and handover.successors(state):
            rotation.warnings += handover.withdraw(state, drain_timeout, progress)
    if targets and not fleet:
        for helper in paths.HELPERS:
            systemd.retire(paths.helper_unit(helper))
        for instance in instances.installed_instances():
            rotation.take_out(instance)
            instances.uninstall(instance)
        for folder in children(paths.RUNTIMES):
            uninstall(folder)
    # Before the records go, so that a removal which is interrupted can still find these.
    if not fleet:
        models.list_earlier_downloads()
    notes = models.discard(downloads)
    kept = [model for model in downloads if model.exists()]
    notes += [f"{model} stays, because another host uses it." for model in kept if is_claimed_elsewhere(model)]
    removed = [*targets, *(model for model in downloads if model not in kept)]
    if targets:
        change.remove(paths.FLEET_GATEWAY if fleet else paths.HOST_GATEWAY)
        for path in targets:
            delete(path)
        systemd.control("daemon-reload")
    if policy:
        selinux.remove_module()
    data = (paths.MODELS, paths.DISK_CACHES, paths.DATA)
    for folder in (*([paths.ETC] if fleet else _shared_folders()), *data, *list(paths.NEEDRESTART_RULE.parents)[:2]):
        with suppress(OSError):  # it is missing, is a mount point, or holds something of the operator's
            folder.rmdir()
    return {
        "changed": bool(removed) or policy,
        "removed": [str(path) for path in removed],
        "gateway_left": other_gateway_exists(fleet),
        "notes": [*rotation.warnings, *notes],
    }
