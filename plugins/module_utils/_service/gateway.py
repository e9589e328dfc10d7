"""Installs a gateway's files: checked by HAProxy first, then loaded without closing a connection."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from .._base import paths
from .._base.errors import OperatorError
from .._base.system import children, delete, file_diff, read_record, read_text, run, write_text
from .._contracts.deployment import Difference
from .._contracts.gateway import EXTRA_FILE, FORMAT_VERSION, GatewayState
from .._contracts.results import Change
from .._system import firewall, systemd
from .._system.haproxy import Haproxy
from .._system.names import follow_names
from . import instances
from .gateway_process import GatewayProcess
from .rotation import Rotation

STATE = "gateway.json"
CONFIG = "haproxy.cfg"
NAMES = "names.json"
PRIVATE = ("keys.map", "tls.pem")
# An operator's own HAProxy lines are in the last two, and may hold a password.
UNREADABLE = (*PRIVATE, CONFIG, EXTRA_FILE)
LOAD_SECONDS = 15
HOW_TO_RESTART = {
    paths.HOST_GATEWAY: "Run the playbook restart, which drains it first.",
    paths.FLEET_GATEWAY: "Send its clients elsewhere, and restart it with systemctl.",
}


def read_state(name: str) -> GatewayState | None:
    return cast("GatewayState | None", read_record(paths.ETC / name / STATE, FORMAT_VERSION))


def installed_files(name: str) -> dict[str, str]:
    return {path.name: read_text(path) or "" for path in children(paths.ETC / name) if not path.name.startswith(".")}


def apply(
    name: str, files: Mapping[str, str | None], unit_text: str, check_mode: bool, may_restart: bool, rotation: Rotation
) -> Change:
    """A file given as None stays as it is on the host. A restart leaves a gap, so it waits for ``may_restart``."""
    folder, unit, process = paths.ETC / name, paths.gateway_unit(name), GatewayProcess(name)
    before, unit_before = installed_files(name), read_text(paths.UNITS / unit)
    wanted, fingerprint = _completed(files, before)
    diff = [_diff(folder / file, before.get(file), wanted.get(file)) for file in sorted({*before, *wanted})]
    diff.append(_diff(paths.UNITS / unit, unit_before, unit_text))
    edited = {**before, STATE: ""} != {**wanted, STATE: ""}
    due = process.lacks_settings_of(unit_text)
    restart = (due and may_restart) or process.is_unconfined()
    stale = edited or restart or process.runs_replaced_code() or Haproxy(name).loaded_fingerprint() != fingerprint
    result: Change = {
        "diff": [entry for entry in diff if entry],
        "changed": any(diff) or stale,
        "notes": [f"{unit} has new settings that need a restart. {HOW_TO_RESTART[name]}"]
        if due and not restart
        else [],
    }
    if check_mode:
        return result
    if edited:
        _validate(name, wanted)
    _write(folder, wanted)
    process.remember_its_unit()
    if write_text(paths.UNITS / unit, unit_text) or systemd.show(unit)["NeedDaemonReload"] == "yes":
        systemd.control("daemon-reload")
    enabled = systemd.set_enabled(unit, True)
    if restart:
        _restart(name, fingerprint, before, unit_before or unit_text, rotation)
    elif stale:
        _load(name, fingerprint, before)
    return {**result, "changed": result["changed"] or enabled}


def remove(name: str) -> None:
    systemd.retire(paths.gateway_unit(name))
    firewall.set_ports(name, [], check_mode=False)
    for path in (paths.ETC / name, paths.UNITS / paths.gateway_unit(name), paths.gateway_start_note(name)):
        delete(path)


def _completed(files: Mapping[str, str | None], before: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """With what only the host knows, and their fingerprint."""
    wanted = {file: before.get(file, "") if text is None else text for file, text in files.items()}
    wanted[CONFIG], findings = follow_names(wanted[CONFIG], before.get(NAMES))
    if findings:
        wanted[NAMES] = findings
    # HAProxy reports its description, which tells what it has loaded as opposed to what is on disk.
    fingerprint = paths.fingerprint(text for file, text in sorted(wanted.items()) if file != STATE)[:16]
    return {**wanted, "loaded.cfg": f"global\n    description {fingerprint}\n"}, fingerprint


def _restart(name: str, fingerprint: str, before: Mapping[str, str], unit_before: str, rotation: Rotation) -> None:
    unit = paths.gateway_unit(name)
    for instance in instances.installed_instances() if name == paths.HOST_GATEWAY else []:
        rotation.take_out(instance)
    systemd.control("stop", unit)
    try:
        _load(name, fingerprint, before)
    except OperatorError as error:
        _write(paths.ETC / name, before)
        write_text(paths.UNITS / unit, unit_before)
        systemd.control("daemon-reload")
        systemd.start(unit)
        raise OperatorError(f"{unit} did not start again, so its earlier files are back.", **error.details) from None
    rotation.let_gateways_notice()


def _diff(path: Path, before: str | None, after: str | None) -> Difference:
    if before == after or path.name in (STATE, "loaded.cfg"):
        return {}
    if path.name in PRIVATE:
        return {"prepared": f"{path} changes; its content is secret."}
    return file_diff(path, before, after)


def _write(folder: Path, files: Mapping[str, str]) -> None:
    for file, text in files.items():
        write_text(folder / file, text, 0o640 if file in UNREADABLE else 0o644, paths.GATEWAY_USER)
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
