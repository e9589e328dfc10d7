"""One engine's installed files and its unit."""

from __future__ import annotations

from typing import Any

from . import configs, paths, systemd
from .system import delete, read_text, write_text


def installed_instances() -> list[str]:
    prefix, suffix = paths.engine_unit("*").split("*")
    return sorted(unit.name[len(prefix) : -len(suffix)] for unit in paths.UNITS.glob(paths.engine_unit("*")))


def running_fingerprint(instance: str) -> str | None:
    """None unless it is running."""
    if not systemd.is_active(paths.engine_unit(instance)):
        return None
    return (read_text(paths.started_with(instance)) or "unknown").partition(" ")[0]


def observe(instance: str) -> dict[str, Any]:
    files = {
        name: read_text(path) for name, path in paths.instance_files(instance).items() if path.suffix != ".secrets"
    }
    return {"running": running_fingerprint(instance), "files": files}


def install(config: str, instance: str) -> bool:
    targets = paths.instance_files(instance)
    written = [
        write_text(targets[name], text, configs.file_mode(name))
        for name, text in configs.files_of(config, instance).items()
    ]
    if any(written) or systemd.show(paths.engine_unit(instance))["NeedDaemonReload"] == "yes":
        systemd.control("daemon-reload")
    return any(written)


def uninstall(instance: str) -> None:
    systemd.retire(paths.engine_unit(instance))
    # The unit goes last: while it exists, the next run finds the instance and finishes the job.
    for path in reversed(paths.instance_files(instance).values()):
        delete(path)
    systemd.control("daemon-reload")
