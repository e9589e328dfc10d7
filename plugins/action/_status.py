"""Reads a host's replicas, and holds them against the plan, the inventory and their own traffic."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..plugin_utils._base.action import HAS_PYDANTIC, Action
from ..plugin_utils._engines.vllm.interface import assumed_interfaces

if HAS_PYDANTIC:
    from ..plugin_utils._analysis import health
    from ..plugin_utils._analysis.recommendation import recommend
    from ..plugin_utils._deploy.replanning import Replanner
    from ..plugin_utils._settings.variables import read_variables
    from ..plugin_utils._settings.workloads_file import load_catalogue


class ActionModule(Action):
    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        survey, planned = args["survey"], args["planned"]
        if not survey["record"]:
            expected = planned["change"] != "none" or planned.get("refusal")
            return {"services": {}, "drift": [], "problems": ["Nothing is deployed. Run deploy."] if expected else []}
        status = self.call("_status", {"assumed_interfaces": assumed_interfaces()})
        if status.get("failed"):
            return status
        for name, service in survey["record"]["plan"]["services"].items():
            found = status["services"][name]
            found |= {
                "state": survey["states"].get(name, "present"),
                "vllm_version": survey["record"]["uses"][name]["version"],
            }
            for instance in service["instances"]:
                replica = found["replicas"][instance["name"]]
                replica |= {"max_requests": instance["max_requests"], "planned_memory_bytes": instance["memory_bytes"]}
                replica["health"] = health.replica_health(replica, found["state"])
        if not planned.get("refusal"):
            self._recommend(args, status["services"])
        return {
            "services": status["services"],
            "problems": list(health.problems(status)),
            "drift": list(health.drift(status, survey, planned["facts"], planned)),
        }

    def _recommend(self, args: dict[str, Any], services: dict[str, Any]) -> None:
        variables, record = read_variables(args["variables"]), args["survey"]["record"]
        catalogue = load_catalogue(self.optional_file(variables.operation.workloads_file))
        replanner = Replanner(variables, args["planned"]["facts"], catalogue, args["survey"])
        for name in services.keys() & variables.choices.keys():
            deployed, limit = record["plan"]["services"][name], record["models"][name]["max_context"]
            services[name]["recommendation"] = recommend(
                deployed, services[name], limit, partial(replanner.service, name)
            )
