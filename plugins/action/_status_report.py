"""Prints the fleet's status, and writes it as JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._base.system import to_json
from ..module_utils._contracts.reports import HostReport, StatusFile
from ..module_utils._contracts.status import FORMAT_VERSION
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._reports.output import write_reports
    from ..plugin_utils._reports.status import status_text

UNREAD: HostReport = {"services": {}, "drift": [], "problems": ["It is unreachable, or could not be read."]}


class Arguments(TypedDict):
    hosts: list[str]
    # That of a host that failed is empty, or missing.
    results: dict[str, HostReport]
    folder: str


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> Mapping[str, object]:
        hosts = {name: args["results"].get(name) or UNREAD for name in args["hosts"]}
        troubles = {name: host["problems"] + host["drift"] for name, host in hosts.items()}
        document: StatusFile = {"format_version": FORMAT_VERSION, "ok": not any(troubles.values()), "hosts": hosts}
        say(f"\n{status_text(hosts)}\n\n{write_reports(args['folder'], {'status.json': to_json(document)})}")
        return {"troubles": troubles}
