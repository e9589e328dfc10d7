"""Prints the fleet's status, and writes it as JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._base.system import to_json
from ..module_utils._contracts.load import STATUS_FORMAT_VERSION
from ..module_utils._contracts.reports import FleetGatewayReport, HostReport, StatusFile
from ..module_utils._system.team_usage import added_up
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._reports.changes import history_text, shares_text
    from ..plugin_utils._reports.output import write_reports
    from ..plugin_utils._reports.status import status_text, usage_text

UNREAD: HostReport = {"services": {}, "drift": [], "problems": ["It is unreachable, or could not be read."]}


class GatewayFindings(TypedDict):
    report: FleetGatewayReport
    soon: list[str]


class Arguments(TypedDict):
    hosts: list[str]
    # That of a host that failed is empty, or missing.
    results: dict[str, HostReport]
    # Host -> what needs attention soon, under the key "soon".
    warnings: dict[str, dict[str, list[str]]]
    gateways: dict[str, GatewayFindings]
    folder: str


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> Mapping[str, object]:
        hosts = {name: args["results"].get(name) or UNREAD for name in args["hosts"]}
        troubles = {name: host["problems"] + host["drift"] for name, host in hosts.items()}
        warnings = {name: found["soon"] for name, found in args["warnings"].items() if found.get("soon")}
        text, gateways = (
            status_text(hosts, warnings),
            {name: found["report"] for name, found in args["gateways"].items()},
        )
        for name, found in args["gateways"].items():
            warnings |= {name: list(dict.fromkeys([*warnings.get(name, []), *found["soon"]]))} if found["soon"] else {}
        reports: list[HostReport | FleetGatewayReport] = [*hosts.values(), *gateways.values()]
        usage = added_up(row for report in reports for row in report.get("usage", ()))
        text += "".join(f"\n\n{part}" for part in (shares_text(hosts, gateways), history_text(hosts)) if part)
        text += f"\n\n{usage_text(usage)}" if usage else ""
        document: StatusFile = {
            "format_version": STATUS_FORMAT_VERSION,
            "ok": not any((*troubles.values(), *(item["problems"] + item["drift"] for item in gateways.values()))),
            "hosts": hosts,
            "fleet_gateways": gateways,
            "usage": usage,
            "warnings": warnings,
        }
        say(f"\n{text}\n\n{write_reports(args['folder'], {'status.json': to_json(document)})}")
        return {"troubles": troubles}
