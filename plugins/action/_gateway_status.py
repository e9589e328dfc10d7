"""Reads and judges a fleet gateway. One that cannot be read is a finding, so that the hosts' status still follows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ansible.errors import AnsibleConnectionFailure

from ..module_utils._contracts.raw import RawJson
from ..module_utils._contracts.reports import FleetGatewayReport
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._analysis.gateway_health import gateway_report, gateway_warnings
    from ..plugin_utils._gateway.peers import floating_address
    from ..plugin_utils._reports.status import gateways_text


class Arguments(TypedDict):
    variables: RawJson
    hosts: str
    is_absent: bool


class ActionModule(Action[Arguments]):
    def act(self, args: Arguments) -> Mapping[str, object]:
        try:
            view = self.call("_serving", {}).get("fleet")
        except AnsibleConnectionFailure:
            view = None
        report: FleetGatewayReport = {
            "models": {},
            "drift": [],
            "problems": ["It is unreachable, or could not be read."],
        }
        if view:
            report = gateway_report(view, args["variables"], self.hosts_matching(args["hosts"]), not args["is_absent"])
        soon = gateway_warnings(view) if view else []
        say(f"\n{gateways_text({self.host: report}, {self.host: soon})}\n")
        floating = floating_address(view["state"]) if view else None
        holds = bool(view and view["holds_floating_address"])
        if floating:
            say(f"{self.host} {'holds' if holds else 'stands by for'} {floating}.\n")
        return {"report": report, "soon": soon, "holds": floating if holds else None}
