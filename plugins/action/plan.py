"""Bridges the plan task to the planner. Its documentation is in modules/plan.py."""

from __future__ import annotations

from collections.abc import Mapping

from ..module_utils._contracts.raw import RawJson
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._analysis.supply import demand_verdicts, kinds_by_model
    from ..plugin_utils._base.refusal import Refusal
    from ..plugin_utils._engines.registry import find_engine
    from ..plugin_utils._plan.planner import NOTHING_DEPLOYED
    from ..plugin_utils._plan.tuning import plan_tuned
    from ..plugin_utils._settings.files.tuning_file import load_tuning
    from ..plugin_utils._settings.files.workloads_file import load_catalogue


class ActionModule(Action[RawJson]):
    _requires_connection = False

    def act(self, args: RawJson) -> Mapping[str, object]:
        workloads, tuning = (self.optional_file(args.pop(key, None)) for key in ("workloads_file", "tuning_file"))
        try:
            plan = plan_tuned(
                find_engine,
                args,
                load_catalogue(workloads),
                NOTHING_DEPLOYED,
                load_tuning(tuning) if tuning else None,
            )
        except Refusal as refusal:
            return {"failed": True, "msg": f"{self.host}: {refusal.text}", "refusal": refusal.as_dict()}
        return {"plan": plan, "demand": demand_verdicts(kinds_by_model({self.host: plan}))}
