"""A host's history: its latest changes, each with the configuration that it left."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from .._base import paths
from .._base.system import read_record, to_json, write_text
from .._contracts.record import FORMAT_VERSION, Event, HistoryFile
from . import configs

CHANGES_KEPT = 10


def name_at(seconds: float) -> str:
    return time.strftime("%Y%m%d-%H%M%S", time.gmtime(seconds))


def read_history() -> list[Event]:
    """A release that kept no history may have changed the host. Its configurations are dated by their files."""
    stored = cast("HistoryFile | None", read_record(paths.HISTORY, FORMAT_VERSION))
    events = [event for event in (stored["events"] if stored else []) if _record(event["config"]).exists()]
    for link in (configs.LAST_GOOD,) if events else (configs.PREVIOUS, configs.LAST_GOOD):
        config, latest = configs.linked(link), events[-1] if events else None
        if config and _record(config).exists() and not (latest and latest["config"] == config):
            name = max(name_at(_record(config).stat().st_mtime), latest["name"] if latest else "")
            events.append({"name": name, "config": config, "text": "a change by an earlier release"})
    return events


def write_history(events: Sequence[Event]) -> None:
    write_text(paths.HISTORY, to_json(HistoryFile(format_version=FORMAT_VERSION, events=list(events[-CHANGES_KEPT:]))))


def event_at(events: Sequence[Event], name: str) -> Event | None:
    """The host's last one up to that change, which may have passed this host by."""
    return next((event for event in reversed(events) if event["name"] <= name), None)


def _record(config: str) -> Path:
    return paths.CONFIGS / config / configs.RECORD
