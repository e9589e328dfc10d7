"""Plans one host for the vllm role. A refusal is a result, so that the fleet's table can show them all."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any

from ..plugin_utils._base.action import HAS_PYDANTIC, Action, native

if HAS_PYDANTIC:
    from ..plugin_utils._base.refusal import Refusal
    from ..plugin_utils._deploy.activation import describe_restart
    from ..plugin_utils._deploy.bundle import open_bundle
    from ..plugin_utils._deploy.host_plan import HostPlanner
    from ..plugin_utils._deploy.models import ModelFinder
    from ..plugin_utils._deploy.rollback import describe_rollback, newest_change
    from ..plugin_utils._settings.saved_facts import read_saved_facts
    from ..plugin_utils._settings.tuning_file import load_tuning
    from ..plugin_utils._settings.variables import Variables, read_variables
    from ..plugin_utils._settings.workloads_file import load_catalogue


class ActionModule(Action):
    _requires_connection = False

    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        facts = args["facts"]
        try:
            variables = read_variables(args["variables"])
            if isinstance(facts, str):
                facts = read_saved_facts(self.find_file(facts), self.host)
            result = self._plan(args, variables, facts)
        except Refusal as refusal:
            # A suggestion for one of several services repeats every model's metadata, and the text says it all.
            return {"facts": facts, "refusal": {"code": refusal.code, "text": refusal.text}, "change": "none"}
        address = variables.operation.advertise_address or self._address(variables)
        # One stamp for the whole run lets rollback tell which hosts this change reached.
        stamp = self.cache.get(["stamp"], lambda: datetime.now(timezone.utc).isoformat())
        result.setdefault("last_change", {"stamp": stamp, "undone": False})
        return {"facts": facts, "address": address, "max_unavailable": variables.operation.max_unavailable, **result}

    def _plan(self, args: dict[str, Any], variables: Variables, facts: dict[str, Any]) -> dict[str, Any]:
        survey = None if args["survey"].get("skipped") else args["survey"]
        if survey and args["intent"] == "restart":
            return describe_restart(survey, variables)
        if survey and args["intent"] == "rollback":
            return describe_rollback(survey, variables, self.cache.get(["newest change"], self._newest_change))
        planning = any(choice.state == "present" for choice in variables.choices.values()) or not survey
        operation, folder = variables.operation, variables.install.bundle
        bundle = open_bundle(self.find_file(folder), self.cache) if folder and planning else None
        finder = ModelFinder(variables.install, survey, lambda: self._fleet_surveys(args["peers"]), self.cache, bundle)
        catalogue = load_catalogue(self.optional_file(operation.workloads_file) if planning else None)
        tuning = load_tuning(self.find_file(operation.tuning_file)) if operation.tuning_file and planning else None
        planner = HostPlanner(variables, facts, catalogue, finder, bundle, tuning)
        return planner.for_deployment(survey, args["intent"] != "deploy") if survey else planner.from_saved_facts()

    def _fleet_surveys(self, peers: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        yield from peers
        for host in self.task_vars["ansible_play_hosts"]:
            yield {"record": native(self.registered(host, "__vllm_survey").get("record"))}

    def _newest_change(self) -> dict[str, Any]:
        return newest_change(
            native(self.registered(host, "__vllm_survey")) for host in self.task_vars["ansible_play_hosts"]
        )

    def _address(self, variables: Variables) -> str:
        listener = variables.gateway.listener()
        if listener.is_wildcard or listener.is_loopback:
            return self.address
        return listener.bind_address
