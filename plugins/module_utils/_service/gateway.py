"""Installs a gateway's files: checked by HAProxy first, then loaded without closing a connection."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import OperatorError
from . import paths, systemd
from .haproxy import Haproxy
from .system import children, delete, file_diff, read_record, read_text, run, write_text

FORMAT_VERSION = 1
STATE = "gateway.json"
CONFIG = "haproxy.cfg"
PRIVATE = ("keys.map", "tls.pem")
LOAD_SECONDS = 15


def read_state(name: str) -> dict[str, Any] | None:
    return read_record(paths.ETC / name / STATE, FORMAT_VERSION)


def installed_files(name: str) -> dict[str, str]:
    return {path.name: read_text(path) or "" for path in children(paths.ETC / name) if not path.name.startswith(".")}


def apply(name: str, files: Mapping[str, str | None], unit_text: str, check_mode: bool) -> dict[str, Any]:
    """A file given as None stays as it is on the host."""
    folder, unit = paths.ETC / name, paths.gateway_unit(name)
    before = installed_files(name)
    wanted = {file: before.get(file, "") if text is None else text for file, text in files.items()}
    # HAProxy reports its description, which tells what it has loaded as opposed to what is on disk.
    fingerprint = paths.fingerprint(text for file, text in sorted(wanted.items()) if file != STATE)[:16]
    wanted["loaded.cfg"] = f"global\n    description {fingerprint}\n"
    diff = [_diff(folder / file, before.get(file), wanted.get(file)) for file in sorted({*before, *wanted})]
    diff.append(_diff(paths.UNITS / unit, read_text(paths.UNITS / unit), unit_text))
    result = {"diff": [entry for entry in diff if entry], "changed": any(diff)}
    edited = {**before, STATE: ""} != {**wanted, STATE: ""}
    stale = edited or Haproxy(name).loaded_fingerprint() != fingerprint
    if check_mode:
        return {**result, "changed": result["changed"] or stale}
    if edited:
        _validate(name, wanted)
    _write(folder, wanted)
    if write_text(paths.UNITS / unit, unit_text):
        systemd.control("daemon-reload")
    enabled = systemd.set_enabled(unit, True)
    if stale:
        _load(name, fingerprint, before)
    return {**result, "changed": result["changed"] or stale or enabled}


def remove(name: str) -> None:
    systemd.retire(paths.gateway_unit(name))
    delete(paths.ETC / name)
    delete(paths.UNITS / paths.gateway_unit(name))


def _diff(path: Path, before: str | None, after: str | None) -> dict[str, str]:
    if before == after or path.name in (STATE, "loaded.cfg"):
        return {}
    if path.name in PRIVATE:
        return {"prepared": f"{path} changes; its content is secret."}
    return file_diff(path, before, after)


def _write(folder: Path, files: Mapping[str, str]) -> None:
    for file, text in files.items():
        write_text(folder / file, text, 0o640 if file in PRIVATE else 0o644, paths.GATEWAY_USER)
    for path in children(folder):
        if path.name not in files:
            delete(path)


def _validate(name: str, files: Mapping[str, str]) -> None:
    draft = paths.ETC / f".{name}.new"
    try:
        _write(draft, files)
        run(["haproxy", "-c", "-f", draft / CONFIG], "HAProxy rejects the new configuration, so nothing was changed.")
    finally:
        delete(draft)


def _load(name: str, fingerprint: str, before: Mapping[str, str]) -> None:
    unit, haproxy = paths.gateway_unit(name), Haproxy(name)
    was_active = systemd.is_active(unit)
    old_workers = haproxy.workers()
    try:
        systemd.control("reload", unit) if was_active else systemd.start(unit)
    except OperatorError:
        deadline = 0.0
    else:
        deadline = time.monotonic() + LOAD_SECONDS
    while time.monotonic() < deadline:
        if set(haproxy.workers()) - set(old_workers) and haproxy.loaded_fingerprint() == fingerprint:
            return
        time.sleep(0.1)
    journal = systemd.journal(unit, lines=15)
    if was_active:
        _write(paths.ETC / name, before)
    outcome = "the old one is still in force" if was_active else "it is not running"
    raise OperatorError(f"{unit} could not load its configuration; {outcome}. Is its address free?", journal=journal)
