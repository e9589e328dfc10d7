"""Gathers every host's plan: prints the fleet's table, writes the reports, and orders the rollout."""

from __future__ import annotations

from typing import Any

from ..module_utils._base.errors import OperatorError
from ..module_utils._base.system import to_json
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, native, say

if HAS_PYDANTIC:
    from ..plugin_utils._deploy.batches import rollout_batches
    from ..plugin_utils._reports.document import fleet_document, summary
    from ..plugin_utils._reports.output import write_reports
    from ..plugin_utils._reports.page import fleet_page
    from ..plugin_utils._reports.table import fleet_table, remarks
    from ..plugin_utils._settings.gateway import GatewaySettings

UNORDERED_STRATEGIES = ("free", "host_pinned")


class ActionModule(Action):
    _requires_connection = False

    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        strategy = self._task.get_play().strategy
        if strategy.rpartition(".")[2].removeprefix("mitogen_") in UNORDERED_STRATEGIES:
            raise OperatorError(
                f"The strategy {strategy} lets a host change before the others are planned. "
                "Set strategy: linear on this play."
            )
        # In an operator's own play with serial, the hosts of later batches have not been planned yet.
        waiting = set(self.task_vars["ansible_play_hosts"]) - set(self.task_vars["ansible_play_batch"])
        hosts = {name: self._host(name) for name in self.task_vars["ansible_play_hosts_all"] if name not in waiting}
        ready = {name: host for name, host in hosts.items() if not (host.get("refusal") or host.get("problem"))}
        if args.get("closing"):
            say("\n".join(["", fleet_table(hosts), *self._how_to_call(list(ready))]))
            return {}
        say("\n".join(["", fleet_table(hosts), *(["", *remarks(hosts)] if remarks(hosts) else [])]))
        if args.get("folder"):
            self._write(args["folder"], hosts)
        live = {name: host for name, host in ready.items() if host["change"] != "unknown"}
        batches = rollout_batches(live, next(iter(live.values()))["max_unavailable"]) if live else []
        return {
            "summary": summary(hosts),
            "blocking": [
                name for name, host in hosts.items() if name not in ready and host.get("problem") != "unreachable"
            ],
            "order": [name for batch in batches for name in batch],
            "batch_sizes": [len(batch) for batch in batches],
        }

    def _host(self, name: str) -> dict[str, Any]:
        planned = self.registered(name, "__vllm_plan")
        if "change" in planned:
            return dict(native(planned))
        unreachable = any(
            self.registered(name, step).get("unreachable") for step in ("__vllm_observed", "__vllm_survey")
        )
        return {"change": "none", "problem": "unreachable" if unreachable else "failed; see its error above"}

    def _write(self, folder: str, hosts: dict[str, dict[str, Any]]) -> None:
        gateways = {name: self._gateway_listener(name) for name in self.task_vars["groups"].get("vllm_gateway", [])}
        files = {"plan.html": fleet_page(hosts, gateways), "plan.json": to_json(fleet_document(hosts, gateways))}
        say(f"\n{write_reports(folder, files)}")

    def _gateway_listener(self, name: str) -> dict[str, Any]:
        own, defaults = self.task_vars["hostvars"][name], GatewaySettings()
        address, port = (
            native(own.get(f"vllm_gateway_{key}") or own.get(f"vllm_{key}") or getattr(defaults, key))
            for key in ("bind_address", "port")
        )
        return {"address": address, "port": port}

    def _how_to_call(self, hosts: list[str]) -> list[str]:
        """Through a fleet gateway if this run set one up, else through the first host that answered."""
        gateways = self.task_vars["groups"].get("vllm_gateway", [])
        candidates = [(name, "__vllm_gateway_fleet") for name in gateways] + [
            (name, "__vllm_gateway_host") for name in hosts
        ]
        for name, variable in candidates:
            examples = self.registered(name, variable).get("examples")
            if examples:
                answers = self.registered(name, "__vllm_gateway_answers").get("results", [])
                said = [f"{name} answered: {item['answer']}" for item in answers if "host" not in item["item"]]
                return ["", *said, "", *examples, ""]
        return []
