"""From the role's variables and a host's survey to everything that the stage and activate steps need."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...module_utils._base import paths
from ...module_utils._contracts.plan import Plan
from ...module_utils._service import configs
from .._engines.registry import find_engine
from .._engines.vllm.runtime import install_notes, runtime_spec
from .._gateway.checks import listener_problems
from .._plan.planner import Deployed
from .._plan.tuning import plan_tuned
from .._settings.tuning import TuningFile
from .._settings.variables import Variables
from .._settings.workloads import Catalogue
from . import preflight
from .activation import describe_activation
from .bundle import Bundle, model_folder
from .configuration import build_configuration
from .models import Info, ModelFinder


@dataclass(frozen=True)
class HostPlanner:
    variables: Variables
    facts: dict[str, Any]
    catalogue: Catalogue
    finder: ModelFinder
    bundle: Bundle | None
    tuning: TuningFile | None = None

    def from_saved_facts(self) -> dict[str, Any]:
        plan = self._plan(self._models("present", "drained", "stopped"), Deployed())
        return {"plan": plan, "change": "unknown", "listener": self.variables.gateway.listener().model_dump()}

    def for_deployment(self, survey: dict[str, Any], only_looking: bool = False) -> dict[str, Any]:
        """A host that fails preflight is refused; but one that is only being sized still gets its plan."""
        variables, before = self.variables, survey["record"]
        if variables.state == "absent":
            return {"change": "remove" if survey["instances"] or before else "none", "absent": True}
        deployed = before["plan"]["services"] if before else {}
        # The host's own state covers even the services that its variables leave out.
        states: dict[str, str] = {} if variables.state == "present" else dict.fromkeys(deployed, variables.state)
        states |= {name: choice.state for name, choice in variables.choices.items()}
        models = self._models("present")
        if not models and not any(states.get(name) == "absent" for name in deployed):
            return describe_activation(survey["links"][configs.CURRENT], before, states, survey, variables)
        kept = {name: deployed[name] for name in deployed if name not in models and states.get(name) != "absent"}
        ports = {name: instance["port"] for name, (_service, instance) in configs.instances_of(before).items()}
        plan = self._plan(models, Deployed(kept, ports, preflight.foreign_ports(survey)))
        runtime = runtime_spec(variables.install, survey["platform"], self.facts["arch"], self.bundle) if models else {}
        configuration = build_configuration(plan, models, runtime, variables, survey)
        record = configuration["record"]
        if models and all(record["uses"][name]["runtime"] != runtime["id"] for name in models):
            runtime["id"] = runtime["id_in_0_1"]  # no service moves to the new one, so it is not built
        problems = list(preflight.host_problems(self.facts, survey, record, runtime, list(models))) if models else []
        problems += listener_problems(paths.HOST_GATEWAY, variables.gateway, survey)
        if problems and only_looking:
            notes = [f"Not ready for deploy: {text}" for _code, text in problems]
            return {
                "plan": plan,
                "change": "blocked",
                "listener": variables.gateway.listener().model_dump(),
                "notes": notes,
            }
        preflight.refuse_first(problems)
        result = describe_activation(configuration["id"], record, states, survey, variables, configuration["files"])
        result["notes"] += [
            f"The service {name} is not listed, and stays as it is." for name in kept if name not in states
        ]
        result["notes"] += install_notes(variables.install, self.facts["arch"]) if runtime else []
        return result | {"stage": self._staging(survey, runtime, models) | {"configuration": configuration}}

    def _models(self, *states: str) -> dict[str, Info]:
        return {
            name: self.finder.find(choice) for name, choice in self.variables.choices.items() if choice.state in states
        }

    def _plan(self, models: dict[str, Info], deployed: Deployed) -> Plan:
        options = self.variables.planner_options(models) | {"host": self.facts}
        return plan_tuned(find_engine(), options, self.catalogue, deployed, self.tuning)

    def _staging(self, survey: dict[str, Any], runtime: dict[str, Any], models: dict[str, Info]) -> dict[str, Any]:
        """Only what is missing, so that a run with nothing to do makes no round trips for it."""
        builds = bool(runtime) and runtime["id"] not in survey["runtimes"]
        downloads = [model for model in preflight.hub_models(models.values()) if preflight.missing_bytes(survey, model)]
        if self.bundle:
            if builds and runtime["source"] == "bundle":
                self.bundle.verified(runtime["bundled_in"], runtime["wheels"])
            downloads = [
                model | {"bundled_in": self.bundle.verified(str(model_folder(self.bundle.root, model)), model["files"])}
                for model in downloads
            ]
        return {
            "packages": survey["missing_packages"] if models else [],
            "user": paths.USER not in survey["users"],
            "runtime": runtime if builds else None,
            "models": downloads,
        }
