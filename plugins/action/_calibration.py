"""Times the kernels of a host's services at its first deploy, before any of them starts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._contracts.deployment import HostPlan
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._deploy.speed import calibration_orders


class Arguments(TypedDict):
    planned: HostPlan


class ActionModule(Action[Arguments]):
    def act(self, args: Arguments) -> Mapping[str, object]:
        planned = args["planned"]
        services = planned["plan"]["services"] if planned["plan"] else {}
        due = [
            name for name, one in services.items() if "speed" in one and one["speed"]["basis"] in ("catalogue", "guess")
        ]
        orders = calibration_orders(planned["stage"]["configuration"]["record"], due, planned["facts"])
        result = self.run_job("_calibration", {"is_asked_for": False}, once={"orders": orders}) if orders else {}
        has_targets = any("latency_targets" in service for service in services.values())
        return {**result, "outdates_the_plan": has_targets and bool(result.get("changed"))}
