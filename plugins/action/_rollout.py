"""Activates a host's planned configuration. In check mode it reports what the plan says would happen."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._contracts.deployment import Cover, HostPlan
from ..module_utils._service.history import name_at
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._settings.files.cases_file import cached_cases

CHANGED_HOSTS = "hosts that the rollout changed"


class Arguments(TypedDict):
    planned: HostPlan
    cover: Cover
    # Whether to touch only the replicas that are not serving.
    only_repair: bool
    drain_timeout: int
    start_timeout: int


class ActionModule(Action[Arguments]):
    def act(self, args: Arguments) -> Mapping[str, object]:
        planned = args["planned"]
        diff = {"diff": planned["differences"]} if self._task.diff else {}
        if self._task.check_mode:
            return {
                "changed": bool(planned["instance_changes"]) or planned["config"] != planned["planned_from"],
                **diff,
            }
        options = {
            "config": planned["config"],
            "planned_from": planned["planned_from"],
            "states": planned["states"],
            "probes": planned["probes"],
            "restart": planned["restart"],
            "only_repair": args["only_repair"],
            "last_change": planned["last_change"],
            "event": {"name": name_at(self.holder()["since"]), "config": planned["config"], "text": planned["summary"]},
            "cover": args["cover"],
            "drain_timeout": args["drain_timeout"],
            "start_timeout": args["start_timeout"],
        }
        cases = {
            service: cached_cases(choice["path"], self.cache) | {"allow_regression": choice["allow_regression"]}
            for service, choice in planned.get("cases", {}).items()
        }
        result = self.run_job("_rollout", options, {"cases": cases})
        for score in result.get("scores", ()):
            self.report(f"| {score}")
        if result.get("failed"):
            result["already_changed"] = self.cache.listed(CHANGED_HOSTS)
            others = ", ".join(result["already_changed"]) or "none"
            result["msg"] = f"{self.host}: {result['msg']} The rollout stops. Hosts changed before this one: {others}."
            return result
        if result.get("changed"):
            self.cache.add_to_list(CHANGED_HOSTS, self.host)
        return result | diff
