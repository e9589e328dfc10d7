"""Reads and judges a fleet gateway. One that cannot be read is a finding, so that the hosts' status still follows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ansible.errors import AnsibleConnectionFailure

from ..module_utils._contracts.raw import RawJson
from ..module_utils._contracts.reports import FleetGatewayReport
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._analysis.gateway_health import expiring, gateway_report, refusal_warnings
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
        soon = [*expiring(view["state"]), *refusal_warnings(view["harmful_requests"])] if view else []
        say(f"\n{gateways_text({self.host: report}, {self.host: soon})}\n")
        return {"report": report, "soon": soon}
