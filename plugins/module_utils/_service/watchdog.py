"""Installs or removes the service that restarts hung replicas."""

from __future__ import annotations

from . import paths, systemd
from .system import delete, read_text, write_text


def set_watchdog(enabled: bool, script: str, unit: str, check_mode: bool) -> bool:
    files = {paths.OPT / "watchdog.py": script, paths.UNITS / paths.WATCHDOG_UNIT: unit}
    state = systemd.show(paths.WATCHDOG_UNIT)
    if enabled:
        running = (state["ActiveState"], state["UnitFileState"]) == ("active", "enabled")
        changed = not running or any(read_text(path) != text for path, text in files.items())
    else:
        changed = any(path.exists() for path in files)
    if check_mode or not changed:
        return changed
    systemd.retire(paths.WATCHDOG_UNIT)
    for path, text in files.items():
        write_text(path, text) if enabled else delete(path)
    systemd.control("daemon-reload")
    if enabled:
        systemd.control("enable", "--now", paths.WATCHDOG_UNIT)
    return True
