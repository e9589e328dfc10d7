"""Configuration folders, the links that name them, and each service's recorded state."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._base import paths
from .._base.errors import OperatorError
from .._base.system import delete, make_folder, read_record, read_text, to_json, write_text

FORMAT_VERSION = 1
RECORD = "record.json"
CURRENT, LAST_GOOD, PREVIOUS = "current", "last_good", "previous"
LINKS = (CURRENT, LAST_GOOD, PREVIOUS)


def linked(link: str) -> str | None:
    path = paths.ETC / link
    return Path(os.readlink(path)).name if path.is_symlink() and path.exists() else None


def point(link: str, config: str | None) -> bool:
    if linked(link) == config:
        return False
    draft = paths.ETC / f".{link}.new"
    delete(draft)
    if config is None:
        return delete(paths.ETC / link)
    draft.symlink_to(Path(paths.CONFIGS.name, config))
    draft.replace(paths.ETC / link)
    return True


def record_of(config: str | None) -> dict[str, Any] | None:
    return read_record(paths.CONFIGS / config / RECORD, FORMAT_VERSION) if config else None


def current_record(service: str) -> dict[str, Any]:
    record = record_of(linked(CURRENT))
    if not record or service not in record["plan"]["services"]:
        raise OperatorError(f"Another run has removed the service {service} meanwhile.")
    return record


def instances_of(record: Mapping[str, Any] | None) -> dict[str, tuple[str, dict[str, Any]]]:
    """Instance name -> its service's name, and its plan."""
    services = record["plan"]["services"] if record else {}
    return {item["name"]: (name, item) for name, service in services.items() for item in service["instances"]}


def file_mode(name: str) -> int:
    return 0o600 if name.endswith(".secrets") else 0o644


def is_intact(config: str) -> bool:
    record = record_of(config)
    return record is not None and all(
        paths.fingerprint(files_of(config, instance).values()) == fingerprint
        for instance, fingerprint in record["fingerprints"].items()
    )


def files_of(config: str, instance: str) -> dict[str, str]:
    return {name: read_text(paths.CONFIGS / config / name) or "" for name in paths.instance_files(instance)}


def store(config: str, record: Mapping[str, Any], files: Mapping[str, str]) -> None:
    """Instances that are in the record but not in ``files`` are carried over from the current configuration."""
    draft = paths.CONFIGS / f".{config}.new"
    delete(draft)
    make_folder(draft)
    for instance, fingerprint in record["fingerprints"].items():
        own = {name: files[name] for name in paths.instance_files(instance) if name in files}
        own = own or files_of(linked(CURRENT) or config, instance)
        if paths.fingerprint(own.values()) != fingerprint:
            text = f"The stored files of {instance} are not those that were planned with."
            raise OperatorError(f"{text} Deploy again, with its service listed as present.")
        for name, text in own.items():
            write_text(draft / name, text, file_mode(name))
    write_text(draft / RECORD, to_json(record))
    delete(paths.CONFIGS / config)
    draft.rename(paths.CONFIGS / config)


def read_last_change() -> dict[str, Any] | None:
    return (read_record(paths.LAST_CHANGE, FORMAT_VERSION) or {}).get("change")


def write_last_change(change: Mapping[str, Any]) -> None:
    write_text(paths.LAST_CHANGE, to_json({"format_version": FORMAT_VERSION, "change": change}))


def read_states() -> dict[str, str]:
    return dict((read_record(paths.STATES, FORMAT_VERSION) or {}).get("services", {}))


def write_states(states: Mapping[str, str]) -> bool:
    return write_text(paths.STATES, to_json({"format_version": FORMAT_VERSION, "services": states}))
