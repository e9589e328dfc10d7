"""Plans one deployed service again, with its deployed model, while the host's other services stay as they are."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...module_utils._contracts.plan import Plan, Service
from ...module_utils._service import configs
from .._engines.registry import engine_of
from .._plan.planner import Deployed, overlay, plan_host
from .._settings.service import Tuned
from .._settings.variables import Variables
from .._settings.workloads import Catalogue
from . import preflight


@dataclass(frozen=True)
class Replanner:
    variables: Variables
    facts: dict[str, Any]
    catalogue: Catalogue
    survey: dict[str, Any]

    def service(self, name: str, changes: dict[str, Any]) -> Service:
        return self.plan(name, changes)["services"][name]

    def plan(self, name: str, changes: dict[str, Any] | None = None, tuned: Tuned | None = None) -> Plan:
        record = self.survey["record"]
        options = self.variables.planner_options({name: record["models"][name]}) | {"host": self.facts}
        kept = {other: service for other, service in record["plan"]["services"].items() if other != name}
        ports = {instance: planned["port"] for instance, (_service, planned) in configs.instances_of(record).items()}
        deployed = Deployed(kept, ports, preflight.foreign_ports(self.survey))
        engine = engine_of(record["plan"]["services"][name])
        options |= overlay(options, name, changes or {})
        return plan_host(engine, options, self.catalogue, deployed, {name: tuned} if tuned else None)
