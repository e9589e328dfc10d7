"""Gathers every host's plan: prints the fleet's table, writes the reports, and orders the rollout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._base.errors import OperatorError
from ..module_utils._base.system import to_json
from ..module_utils._contracts.deployment import HostPlan
from ..module_utils._contracts.reports import Socket
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, native, say

if HAS_PYDANTIC:
    from ..plugin_utils._deploy.batches import rollout_batches
    from ..plugin_utils._reports.document import fleet_document, summary
    from ..plugin_utils._reports.output import write_reports
    from ..plugin_utils._reports.page import fleet_page
    from ..plugin_utils._reports.table import fleet_table, planned_hosts, remarks
    from ..plugin_utils._settings.gateway import GatewaySettings
    from ..plugin_utils._settings.spelling import misspellings

UNORDERED_STRATEGIES = ("free", "host_pinned")


class Arguments(TypedDict):
    hosts: list[str]
    plans: dict[str, HostPlan]
    # For each task that connects, host -> whether it was unreachable.
    contacts: list[dict[str, dict[str, bool]]]
    variable_names: list[str]
    # Where to write the reports, if anywhere.
    folder: str


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> Mapping[str, object]:
        self._require_lockstep()
        hosts = planned_hosts(args["hosts"], args["plans"], args["contacts"])
        say("\n".join(["", fleet_table(hosts), *(["", *remarks(hosts)] if remarks(hosts) else [])]))
        self._warn_of_misspellings(args)
        if args["folder"]:
            self._write(args["folder"], hosts)
        unfit = [
            name
            for name, host in hosts.items()
            if "refusal" in host or "problem" in host or host["change"] == "blocked"
        ]
        blocking = [name for name in unfit if hosts[name].get("problem") != "unreachable"]
        live = {name: host for name, host in hosts.items() if name not in unfit and host["change"] != "unknown"}
        return {
            "summary": summary(hosts),
            "blocking": blocking,
            # Ansible prints a failure twice, so this only points to the reason.
            "verdict": f"Nothing was changed, because of {', '.join(blocking)}. The table above says why. "
            "Put that right, or use --limit.",
            "batches": rollout_batches(live, next(iter(live.values()))["max_unavailable"]) if live else [],
        }

    def _require_lockstep(self) -> None:
        strategy = self._task.get_play().strategy
        if strategy.rpartition(".")[2].removeprefix("mitogen_") in UNORDERED_STRATEGIES:
            raise OperatorError(
                f"The strategy {strategy} lets a host change before the others are planned. "
                "Set strategy: linear on this play."
            )

    def _warn_of_misspellings(self, args: Arguments) -> None:
        """The task sees the play's variables and one host's. The inventory has those of the others."""
        owners = dict.fromkeys(args["variable_names"], self.host)
        for host in (*args["hosts"], *self.task_vars["groups"].get("vllm_gateway", [])):
            owners = dict.fromkeys(self.task_vars["hostvars"][host], host) | owners
        for name, warning in misspellings(native(list(owners))).items():
            self.warn([warning], owners[name])

    def _write(self, folder: str, hosts: Mapping[str, HostPlan]) -> None:
        gateways = {name: self._gateway_listener(name) for name in self.task_vars["groups"].get("vllm_gateway", [])}
        files = {"plan.html": fleet_page(hosts, gateways), "plan.json": to_json(fleet_document(hosts, gateways))}
        say(f"\n{write_reports(folder, files)}")

    def _gateway_listener(self, name: str) -> Socket:
        own, defaults = self.task_vars["hostvars"][name], GatewaySettings()
        address, port = (
            native(own.get(f"vllm_gateway_{key}") or own.get(f"vllm_{key}") or getattr(defaults, key))
            for key in ("bind_address", "port")
        )
        return {"address": address, "port": port}
