"""Renders a host's or a fleet's gateway from the plans, and has the host load it."""

from __future__ import annotations

from typing import Any

from ..module_utils._service import paths
from ..plugin_utils._actions import HAS_PYDANTIC, Action, native

if HAS_PYDANTIC:
    from ..plugin_utils._gateway.fleet import fleet_gateway
    from ..plugin_utils._gateway.gateway import Gateway, host_gateway, provable_services
    from ..plugin_utils._gateway.members import Member, Membership, member_of
    from ..plugin_utils._gateway.settings import Listener


class ActionModule(Action):
    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        gateway = (
            self._fleet(args)
            if args["name"] == paths.FLEET_GATEWAY
            else host_gateway(args["planned"], args["variables"])
        )
        if args.get("check_only"):
            return {}
        result = self.run_job("_gateway", gateway.installation() | args.get("draining", {}))
        self.warn(gateway.notes)
        if not self._task.diff:
            result.pop("diff", None)
        return result | gateway.description(self.host)

    def _fleet(self, args: dict[str, Any]) -> Gateway:
        recorded = args["survey"]["gateways"][paths.FLEET_GATEWAY] or {}
        pattern = args.get("hosts") or recorded["hosts"]
        assigned = set(self.hosts_matching(pattern))
        in_inventory = (assigned | recorded.get("members", {}).keys()) & set(self.task_vars["groups"]["all"])
        looking_ahead = args.get("check_only") or self._task.check_mode
        fresh: dict[str, Member | None] = {}
        for name in sorted(in_inventory):
            planned = self.registered(name, "__vllm_plan")
            if planned.get("absent") or self.registered(name, "__vllm_removal"):
                fresh[name] = None
            elif planned.get("config") and (looking_ahead or self.registered(name, "__vllm_activated")):
                address, listener, plan = (native(planned[key]) for key in ("address", "listener", "plan"))
                fresh[name] = member_of(name, address, Listener(**listener), plan, provable_services(native(planned)))
        members = Membership(pattern, assigned, fresh, limited="ansible_limit" in self.task_vars)
        return fleet_gateway(self.host, self.address, args["survey"], args.get("variables"), members)
