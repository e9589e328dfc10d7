"""Installs or removes the small services beside the engines: the watchdog and the metrics exporter."""

from __future__ import annotations

from collections.abc import Mapping

from .._base import paths
from .._base.system import delete, read_text, write_text
from .._system import systemd

BROKEN = "broken"


def helper_state(name: str) -> str | None:
    """The fingerprint of its files if it runs and is enabled, and None if it is not installed."""
    texts = [read_text(path) for path in paths.helper_files(name).values()]
    if not any(texts):
        return None
    state = systemd.show(paths.helper_unit(name))
    running = (state["ActiveState"], state["UnitFileState"]) == ("active", "enabled")
    return paths.fingerprint(text or "" for text in texts) if running else BROKEN


def set_helper(name: str, texts: Mapping[str, str] | None) -> None:
    systemd.retire(paths.helper_unit(name))
    for part, path in paths.helper_files(name).items():
        write_text(path, texts[part]) if texts else delete(path)
    systemd.control("daemon-reload")
    if texts:
        systemd.control("enable", "--now", paths.helper_unit(name))
