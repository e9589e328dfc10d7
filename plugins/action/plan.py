"""Bridges the plan task to the planner. Its documentation is in modules/plan.py."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._actions import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._planner.planner import plan_host
    from ..plugin_utils._planner.refusal import Refusal
    from ..plugin_utils._workloads_file import load_catalogue


class ActionModule(Action):
    _requires_connection = False

    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        file = args.pop("workloads_file", None)
        try:
            plan = plan_host(args, load_catalogue(self.find_file(str(file)) if file else None))
        except Refusal as refusal:
            return {"failed": True, "msg": f"{self.host}: {refusal.text}", "refusal": refusal.as_dict()}
        return {"plan": plan.model_dump(mode="json")}
