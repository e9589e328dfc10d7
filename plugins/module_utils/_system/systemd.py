"""systemctl and journalctl."""

from __future__ import annotations

from .._base.system import attempt, run

PROPERTIES = "LoadState,ActiveState,SubState,UnitFileState,InvocationID,MainPID,NRestarts,NeedDaemonReload,DropInPaths"
JOURNAL_LINES = 400


def show(unit: str) -> dict[str, str]:
    _status, output = attempt(["systemctl", "show", f"--property={PROPERTIES}", "--", unit])
    values = dict(line.partition("=")[::2] for line in output.splitlines())
    return {name: values.get(name, "") for name in PROPERTIES.split(",")}


def is_active(unit: str) -> bool:
    return show(unit)["ActiveState"] == "active"


def own_drop_ins(unit: str) -> list[str]:
    """Distributions ship drop-ins for every service, which are nobody's edit."""
    return [path for path in show(unit)["DropInPaths"].split() if f"/{unit}.d/" in path]


def control(*words: str) -> None:
    run(["systemctl", *words], f"systemctl {' '.join(words)} failed.")


def start(unit: str) -> None:
    # An earlier release's unit has a start limit, and stays down until this is cleared.
    attempt(["systemctl", "reset-failed", unit])
    control("start", unit)


def set_enabled(unit: str, enabled: bool) -> bool:
    if (show(unit)["UnitFileState"] == "enabled") == enabled:
        return False
    control("enable" if enabled else "disable", unit)
    return True


def retire(unit: str) -> None:
    """Stop it for good, ahead of deleting its file."""
    if show(unit)["LoadState"] != "not-found":
        control("disable", "--now", unit)
        attempt(["systemctl", "reset-failed", unit])


def journal(unit: str, invocation: str = "", lines: int = JOURNAL_LINES) -> list[str]:
    """What one start of the unit logged, with what systemd said about it."""
    matches = [f"_SYSTEMD_INVOCATION_ID={invocation}", "+", f"INVOCATION_ID={invocation}"]
    command = ["journalctl", "--quiet", "--no-pager", "--output=cat", f"--lines={lines}"]
    _status, output = attempt([*command, *(matches if invocation else [f"--unit={unit}"])])
    return [line for line in output.splitlines() if line.strip()]
