"""Renders a host's or a fleet's gateway from the plans, and has the host load it."""

from __future__ import annotations

import base64
import dataclasses
import json
from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._base import paths
from ..module_utils._base.errors import OperatorError
from ..module_utils._contracts.deployment import HostPlan
from ..module_utils._contracts.gateway import EXTRA_FILE, ExtraConfig, Member
from ..module_utils._contracts.raw import RawJson
from ..module_utils._contracts.survey import Survey
from ..module_utils._service.gateway import CONFIG
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._gateway.extra_config import rejection_text, without_extra_lines
    from ..plugin_utils._gateway.fleet import deployed_state, fleet_gateway, recorded_members
    from ..plugin_utils._gateway.gateway import Gateway, host_gateway, provable_services
    from ..plugin_utils._gateway.members import Membership, member_of


class Draining(TypedDict):
    restart: bool
    drain_timeout: int


class FleetProgress(TypedDict):
    plans: dict[str, HostPlan]
    activated: list[str]
    removed: list[str]


class Arguments(TypedDict, total=False):
    name: str
    # Without these, a fleet gateway keeps its settings, and only its routes change.
    variables: RawJson
    check_only: bool

    # For a host's own gateway.
    planned: HostPlan
    draining: Draining

    # For a fleet gateway. ``hosts`` is an inventory pattern, and ``fleet`` is what this run has done to each host.
    survey: Survey
    hosts: str
    fleet: FleetProgress


class ActionModule(Action[Arguments]):
    def act(self, args: Arguments) -> Mapping[str, object]:
        is_fleet = args["name"] == paths.FLEET_GATEWAY
        gateway = self._fleet(args) if is_fleet else host_gateway(args["planned"], args["variables"])
        if gateway.extra_config:
            self._require_accepted(gateway)
        if args.get("check_only"):
            return {}
        if gateway.keeps_extra_config:
            gateway = dataclasses.replace(gateway, extra_config=self._deployed_extra_config(gateway.name))
        result = dict(self.run_job("_gateway", {**gateway.installation(), **args.get("draining", {})}))
        self.warn(gateway.notes)
        diff = result.pop("diff", [])
        shown = {"diff": without_extra_lines(diff)} if self._task.diff else {}
        return {**result, **shown, **gateway.description(self.host)}

    def _fleet(self, args: Arguments) -> Gateway:
        survey, progress = args["survey"], args["fleet"]
        pattern = args.get("hosts") or deployed_state(survey)["hosts"]
        assigned = set(self.hosts_matching(pattern))
        # A check comes before any host is activated, and judges the hosts as they are planned to be.
        looking_ahead = args.get("check_only") or self._task.check_mode
        ready = set(progress["plans"] if looking_ahead else progress["activated"])
        fresh: dict[str, Member | None] = {}
        provable = {}
        for name in sorted(assigned | recorded_members(survey).keys()):
            planned = progress["plans"].get(name)
            if name in progress["removed"] or (planned and planned.get("absent")):
                fresh[name] = None
            elif planned and planned.get("config") and planned["plan"] and name in ready:
                fresh[name] = member_of(name, planned["address"], planned["listener"], planned["plan"])
                provable[name] = provable_services(planned)
        membership = Membership(pattern, assigned, fresh, "ansible_limit" in self.task_vars, provable)
        return fleet_gateway(self.host, self.address, survey, args.get("variables"), membership)

    def _require_accepted(self, gateway: Gateway) -> None:
        """A host that has no HAProxy yet accepts anything. It is asked again when its gateway is installed."""
        files = gateway.files()
        result = self.call("_gateway_check", {"files": files})
        if result.get("failed"):
            raise OperatorError(f"vllm_gateway_extra_config could not be checked: {result.get('msg')}")
        if result["complaints"]:
            raise OperatorError(rejection_text(files[CONFIG] or "", result["complaints"]))

    def _deployed_extra_config(self, name: str) -> ExtraConfig:
        path = paths.ETC / name / EXTRA_FILE
        result = self._execute_module("ansible.builtin.slurp", {"src": str(path)}, task_vars=self.task_vars)
        try:
            extra: ExtraConfig = json.loads(base64.b64decode(result["content"]))
        except (KeyError, ValueError):
            # Going on without it could drop a rule that keeps clients out.
            raise OperatorError(
                f"{path}, which holds the deployed vllm_gateway_extra_config, is missing or damaged. Run deploy."
            ) from None
        return extra
