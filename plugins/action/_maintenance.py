"""Checks what the operator asks of the playbook maintain, and runs one of its steps on a machine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._base.errors import OperatorError
from ..module_utils._base.paths import fingerprint
from ..module_utils._contracts.gateway import ServingAnswer
from ..module_utils._contracts.raw import RawJson
from ..module_utils._contracts.record import MaintenanceOrder
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._base.validation import validated
    from ..plugin_utils._fleet.guard import require_successor
    from ..plugin_utils._settings.task_variables import TaskVariables

STAYS_OUT = "The run stops, and this machine stays out of rotation until maintain or deploy has proved it."


class Arguments(TypedDict, total=False):
    # The module's, or count, which decides whether a fleet gateway can be spared.
    step: str
    variables: RawJson
    drain_timeout: int
    # For look: the pattern of the hosts that serve models.
    fleet: str
    # For count. That of a gateway which was unreachable has none of its keys.
    own: ServingAnswer
    successors: dict[str, ServingAnswer]


class ActionModule(Action[Arguments]):
    def act(self, args: Arguments) -> Mapping[str, object]:
        step = args["step"]
        if step == "count":
            require_successor(args["own"], args["successors"])
            return {}
        settings = validated(TaskVariables, args["variables"], "vllm_")
        tasks = self.task_file("vllm_maintain_tasks", settings.maintain_tasks)
        order: MaintenanceOrder = {
            "tasks": fingerprint([self.find_file(tasks).read_text(encoding="utf-8")]) if tasks else None,
            "reboot": settings.maintain_reboot,
        }
        if order["reboot"] != "never" and self._connection.transport == "local":
            raise OperatorError("It is the controller, which cannot reboot itself. Set vllm_maintain_reboot: never.")
        options = {"step": step, "order": order, "drain_timeout": args.get("drain_timeout", 0)}
        result = self.run_job("_maintenance", options)
        if result.get("failed"):
            ending = [STAYS_OUT] if step in ("patch", "check_hardware") else []
            result["msg"] = " ".join([f"{self.host}: {result.get('msg')}", *ending])
        elif step == "look":
            if result["gateway"] and result["is_deployed"] and self.host not in self.hosts_matching(args["fleet"]):
                self.warn([f"It has engines too, so it is maintained only under a name that {args['fleet']} matches."])
                result["reasons"] = []
            else:
                say(f"  {self.host}: {'; '.join(result['reasons']) or 'nothing is due'}")
            result |= {"tasks": tasks, "changed": self._task.check_mode and bool(result["reasons"])}
        return result
