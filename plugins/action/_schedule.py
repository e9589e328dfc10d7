"""Orders the rollout of the planned hosts, and names those that keep it from starting."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._base.errors import OperatorError
from ..module_utils._contracts.deployment import GatewayIntent, HostPlan
from ..module_utils._contracts.gateway import ServingAnswer
from ..module_utils._contracts.record import State
from ..module_utils._contracts.survey import Survey
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._fleet.fronts import Front
    from ..plugin_utils._fleet.schedule import Schedule, schedule_rollout
    from ..plugin_utils._fleet.shares import accidental_splits, share_problems
    from ..plugin_utils._fleet.vectors import mixed_vectors
    from ..plugin_utils._reports.table import planned_hosts
    from ..plugin_utils._settings.served_names import DECIDING_VARIABLES, names_in_inventory

UNORDERED_STRATEGIES = ("free", "host_pinned")


class Arguments(TypedDict):
    hosts: list[str]
    plans: dict[str, HostPlan]
    # For each task that connects, host -> whether it was unreachable.
    contacts: list[dict[str, dict[str, bool]]]
    # The hosts that the rollout may activate, and the pattern of the whole fleet.
    batch: list[str]
    fleet: str
    # The fleet gateways as they are, and those that the run goes on to set up.
    fronts: dict[str, ServingAnswer]
    intents: dict[str, GatewayIntent]
    # A few hosts outside --limit. One that could not be read has none of its keys.
    peers: dict[str, Survey]
    # Whether the intents are known, as they are not in a site's own playbook.
    knows_intents: bool


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> Mapping[str, object]:
        self._require_lockstep()
        hosts = planned_hosts(args["hosts"], args["plans"], args["contacts"])
        schedule = self._schedule(args, hosts)
        blocking = [name for name, host in hosts.items() if name in schedule.refusals or _blocks(host)]
        return {
            "notes": {name: notes for name, notes in schedule.notes.items() if notes},
            "refusals": schedule.refusals,
            "blocking": blocking,
            # Ansible prints a failure twice, so this only points to the reason.
            "verdict": f"Nothing was changed, because of {', '.join(blocking)}. The table above says why. "
            "Put that right, or use --limit.",
            "repair_first": schedule.repair_first,
            "covers": schedule.covers,
            "batches": schedule.batches,
            "watches": schedule.watches,
            "batch_of": {name: number for number, batch in enumerate(schedule.batches) for name in batch},
        }

    def _schedule(self, args: Arguments, hosts: Mapping[str, HostPlan]) -> Schedule:
        plans = {name: hosts[name] for name in args["batch"] if _is_fit(hosts[name])}
        fronts = []
        for name, answer in args["fronts"].items():
            if "fleet" in answer and (state := answer["fleet"]["state"]):
                intent = args["intents"].get(name)
                assigned = set(self.hosts_matching(state["hosts"]))
                assigned &= set(self.hosts_matching(intent["hosts"])) if intent else assigned
                fronts.append(Front(name, answer["fleet"], state, plans, assigned, intent))
        unplanned = [name for name in self.hosts_matching(args["fleet"]) if name not in plans]
        schedule = schedule_rollout(plans, fronts, unplanned, self._names_in_inventory, args["knows_intents"])
        peers = {host: record["plan"] for host, survey in args["peers"].items() if (record := survey.get("record"))}
        imagined = {name: host for name, host in hosts.items() if host["change"] == "unknown"}
        for host, text in mixed_vectors(plans | imagined, fronts, peers):
            schedule.refusals[host] = {"code": "embedding_change", "text": text}

        def is_served_elsewhere(name: str) -> bool:
            return any(name in self._names_in_inventory(host) for host in unplanned)

        has_gateway = bool(self.task_vars["groups"].get("vllm_gateway"))
        for host, text in share_problems(plans | imagined, fronts, has_gateway, is_served_elsewhere):
            schedule.refusals[host] = {"code": "traffic_share", "text": text}
        for host, text in accidental_splits(plans | imagined) if has_gateway else ():
            schedule.notes.setdefault(host, []).append(text)
        return schedule

    def _names_in_inventory(self, host: str) -> Mapping[str, State]:
        return names_in_inventory(self.variables_of(host, DECIDING_VARIABLES))

    def _require_lockstep(self) -> None:
        strategy = self._task.get_play().strategy
        if strategy.rpartition(".")[2].removeprefix("mitogen_") in UNORDERED_STRATEGIES:
            raise OperatorError(
                f"The strategy {strategy} lets a host change before the others are planned. "
                "Set strategy: linear on this play."
            )


def _is_fit(host: HostPlan) -> bool:
    return not ("refusal" in host or "problem" in host or host["change"] in ("blocked", "unknown"))


def _blocks(host: HostPlan) -> bool:
    return not _is_fit(host) and host["change"] != "unknown" and host.get("problem") != "unreachable"
