"""Prints the fleet's audit, and writes it as JSON with its bills of materials."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from ..module_utils._base.system import to_json
from ..module_utils._contracts.reports import HostAudit
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._reports.audit import BILL_SUFFIX, audit_files, audit_text
    from ..plugin_utils._reports.output import write_reports


class Result(TypedDict, total=False):
    audit: HostAudit
    unreachable: bool
    # Why it failed.
    msg: str


class Arguments(TypedDict):
    hosts: list[str]
    results: dict[str, Result]
    folder: str


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> Mapping[str, object]:
        results = {name: args["results"].get(name, {}) for name in args["hosts"]}
        found = {name: result["audit"] for name, result in results.items() if "audit" in result}
        unread = {
            name: "It is unreachable." if result.get("unreachable") else f"It could not be read: {result.get('msg')}"
            for name, result in results.items()
            if name not in found
        }
        document, bills = audit_files(found, unread)
        folder = Path(args["folder"], "audit").expanduser()
        write_reports(folder, {name: to_json(bill) for name, bill in bills.items()})
        # A scanner that is given the folder must not find what an earlier audit saw.
        for stale in (path for path in folder.glob(f"*-{'[0-9a-f]' * 8}{BILL_SUFFIX}") if path.name not in bills):
            stale.unlink()
        say(f"\n{audit_text(document)}\n\n{write_reports(folder, {'audit.json': to_json(document)})}")
        troubles = {name: host["differences"] for name, host in document["hosts"].items()}
        return {"troubles": troubles | {name: [reason] for name, reason in unread.items()}}
