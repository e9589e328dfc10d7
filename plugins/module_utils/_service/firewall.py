"""Opens a gateway's ports in firewalld or ufw. It records what it opened, and never closes anything else."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import OperatorError
from . import paths, systemd
from .system import attempt, delete, read_record, run, to_json, write_text

FORMAT_VERSION = 1
FIREWALLD, UFW = "firewalld", "ufw"
NOT_INSTALLED, FIREWALLD_NOT_RUNNING = 127, 252


class Opening(NamedTuple):
    firewall: str
    port: int
    zone: str = ""
    # firewalld keeps the rules in force apart from those for its next start.
    permanent: bool = False

    def __str__(self) -> str:
        return " ".join(filter(None, [self.firewall, self.zone, f"{self.port}/tcp", "permanent" * self.permanent]))


def record_path(gateway: str) -> Path:
    return paths.DATA / f"{gateway}-firewall.json"


def set_ports(gateway: str, ports: list[int], check_mode: bool) -> dict[str, Any]:
    record = read_record(record_path(gateway), FORMAT_VERSION) or {"opened": []}
    ours = [Opening(**entry) for entry in record["opened"]]
    wanted = _openings(ports) if ports else []
    to_open = [opening for opening in wanted if not _is_open(opening)]
    to_close = [opening for opening in ours if opening.port not in ports]
    if not check_mode:
        # Recorded first, so that an interrupted run leaves nothing open that removal would not find.
        _record(gateway, [*ours, *to_open])
        for opening in to_open:
            _open(opening)
        for opening in to_close:
            _close(opening)
        _record(gateway, [opening for opening in (*ours, *to_open) if opening not in to_close])
    lines = [f"open: {opening}" for opening in to_open] + [f"close: {opening}" for opening in to_close]
    unopened = (
        "vllm_open_firewall is set, but neither firewalld nor ufw is active. "
        f"If another firewall is, open TCP {' and '.join(map(str, ports))} in it."
    )
    return {
        "changed": bool(lines),
        "diff": [{"prepared": "\n".join(lines)}] if lines else [],
        "notes": [unopened] if ports and not wanted else [],
    }


def _record(gateway: str, openings: list[Opening]) -> None:
    opened = [opening._asdict() for opening in sorted(set(openings))]
    if opened:
        write_text(record_path(gateway), to_json({"format_version": FORMAT_VERSION, "opened": opened}))
    else:
        delete(record_path(gateway))


def _openings(ports: list[int]) -> list[Opening]:
    """Where both firewalls are active, a packet must pass both."""
    openings = []
    if systemd.is_active("firewalld.service"):
        zone = run(["firewall-cmd", "--get-default-zone"], "firewalld is running, but does not answer.")
        openings += [Opening(FIREWALLD, port, zone.strip(), kept) for port in ports for kept in (False, True)]
    if "Status: active" in attempt(["ufw", "status"])[1]:
        openings += [Opening(UFW, port) for port in ports]
    return openings


def _firewalld_words(opening: Opening, verb: str) -> list[str]:
    return [*["--permanent"] * opening.permanent, f"--zone={opening.zone}", f"--{verb}-port={opening.port}/tcp"]


def _is_open(opening: Opening) -> bool:
    if opening.firewall == FIREWALLD:
        return attempt(["firewall-cmd", *_firewalld_words(opening, "query")])[0] == 0
    rules = run(["ufw", "show", "added"], "ufw cannot list its rules.")
    rule = re.search(rf"^ufw (\w+)( log| log-all)? {opening.port}(/tcp)?(?= comment |$)", rules, re.MULTILINE)
    # A new rule for the port would replace the operator's own, or come after it and never match.
    if rule and rule[1] in ("deny", "reject"):
        raise OperatorError(f"The rule `{rule[0]}` closes the gateway's port. Delete it, or unset vllm_open_firewall.")
    return bool(rule)


def _open(opening: Opening) -> None:
    if opening.firewall == FIREWALLD:
        command = ["firewall-cmd", *_firewalld_words(opening, "add")]
    else:
        command = ["ufw", "allow", f"{opening.port}/tcp", "comment", "cpuserve.llm"]
    run(command, f"{opening.firewall} could not open port {opening.port}.")


def _close(opening: Opening) -> None:
    if opening.firewall == UFW:
        status, output = attempt(["ufw", "delete", "allow", f"{opening.port}/tcp"])
    else:
        status, output = attempt(["firewall-cmd", *_firewalld_words(opening, "remove")])
        if status == FIREWALLD_NOT_RUNNING:
            offline = ["firewall-offline-cmd", *_firewalld_words(opening._replace(permanent=False), "remove")]
            status, output = attempt(offline) if opening.permanent else (0, "")
    if status not in (0, NOT_INSTALLED):
        raise OperatorError(f"{opening.firewall} could not close port {opening.port}.", output=output.splitlines())
