"""Configuration folders, the links that name them, and each service's recorded state."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from .._base import paths
from .._base.errors import OperatorError
from .._base.system import children, delete, make_folder, read_record, read_text, to_json, write_text
from .._contracts.plan import Instance
from .._contracts.record import FORMAT_VERSION, LastChange, LastChangeFile, Record, States, StatesFile
from .._contracts.upgrade import upgrade_record

RECORD = "record.json"
# Marks a configuration that is kept for the history alone. What its record names is no longer its own.
PRUNED = "pruned"
# The configuration that is wanted, the last one that was proved, and the one that a rollback returns to.
CURRENT, LAST_GOOD, PREVIOUS = "current", "last_good", "previous"
LINKS = (CURRENT, LAST_GOOD, PREVIOUS)


def linked(link: str) -> str | None:
    """The id of the configuration that one of LINKS names."""
    path = paths.ETC / link
    return Path(os.readlink(path)).name if path.is_symlink() and path.exists() else None


def point(link: str, config: str | None) -> bool:
    """Moves the link in one step, and says whether it had to."""
    if linked(link) == config:
        return False
    draft = paths.ETC / f".{link}.new"
    delete(draft)
    if config is None:
        return delete(paths.ETC / link)
    draft.symlink_to(Path(paths.CONFIGS.name, config))
    draft.replace(paths.ETC / link)
    return True


def record_of(config: str | None) -> Record | None:
    stored = read_record(paths.CONFIGS / config / RECORD, FORMAT_VERSION) if config else None
    return upgrade_record(stored) if stored else None


def current_record(service: str) -> Record:
    record = record_of(linked(CURRENT))
    if not record or service not in record["plan"]["services"]:
        raise OperatorError(f"Another run has removed the service {service} meanwhile.")
    return record


def instances_of(record: Record | None) -> dict[str, tuple[str, Instance]]:
    """Instance name -> its service's name, and its plan."""
    services = record["plan"]["services"] if record else {}
    return {item["name"]: (name, item) for name, service in services.items() for item in service["instances"]}


def ports_of(record: Record | None) -> dict[str, int]:
    """By replica; that of a disk cache is under NAME.cache."""
    planned = {name: item for name, (_service, item) in instances_of(record).items()}
    caches = {f"{name}.cache": item["disk_cache"]["port"] for name, item in planned.items() if "disk_cache" in item}
    return {name: item["port"] for name, item in planned.items()} | caches


def disk_caches_of(config: str | None) -> set[Path]:
    record = record_of(config)
    return {
        Path(folder) for uses in (record["uses"].values() if record else ()) for folder in uses.get("disk_caches", ())
    }


def unpruned() -> list[str]:
    return [folder.name for folder in children(paths.CONFIGS) if not (folder / PRUNED).exists()]


def stored_disk_caches() -> list[Path]:
    """The folders that any of those names, and that exist."""
    named = map(disk_caches_of, unpruned())
    return sorted({folder for folders in named for folder in folders if folder.exists()})


def file_mode(name: str) -> int:
    return 0o600 if name.endswith(".secrets") else 0o644


def is_intact(config: str) -> bool:
    """Whether it is stored, and no file of a replica has been edited since."""
    record = record_of(config)
    return record is not None and all(
        paths.fingerprint(files_of(config, instance).values()) == fingerprint
        for instance, fingerprint in record["fingerprints"].items()
    )


def files_of(config: str, instance: str) -> dict[str, str]:
    return {name: read_text(paths.CONFIGS / config / name) or "" for name in paths.instance_files(instance)}


def store(config: str, record: Record, files: Mapping[str, str]) -> None:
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
            if text:
                write_text(draft / name, text, file_mode(name))
    write_text(draft / RECORD, to_json(record))
    delete(paths.CONFIGS / config)
    draft.rename(paths.CONFIGS / config)


def read_last_change() -> LastChange | None:
    stored = cast("LastChangeFile | None", read_record(paths.LAST_CHANGE, FORMAT_VERSION))
    return stored["change"] if stored else None


def write_last_change(change: LastChange | None) -> None:
    write_text(paths.LAST_CHANGE, to_json(LastChangeFile(format_version=FORMAT_VERSION, change=change)))


def read_states() -> States:
    stored = cast("StatesFile | None", read_record(paths.STATES, FORMAT_VERSION))
    return stored["services"] if stored else {}


def write_states(states: States) -> bool:
    return write_text(paths.STATES, to_json(StatesFile(format_version=FORMAT_VERSION, services=states)))
