"""From the role's variables and a host's survey to everything that the stage and activate steps need."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...module_utils._base import paths
from ...module_utils._contracts.deployment import Configuration, Download, HostPlan, Staging
from ...module_utils._contracts.gateway import Revocations
from ...module_utils._contracts.host import HostFacts
from ...module_utils._contracts.install import Installation
from ...module_utils._contracts.model import ModelInfo
from ...module_utils._contracts.plan import Plan
from ...module_utils._contracts.record import Record, States
from ...module_utils._contracts.survey import Survey
from ...module_utils._service import configs
from ...module_utils._service.models import models_in
from .._base.certificates import expiry_warnings
from .._base.refusal import Refusal
from .._bundle.bundle import Bundle, model_folder
from .._engines.registry import find_engine
from .._gateway.checks import listener_problems, refuse_first, setting_problems
from .._gateway.gateway import host_memory
from .._gateway.pools import host_pools
from .._plan.planner import Deployed
from .._plan.speed.forecast import without_forecast
from .._plan.tuning import plan_tuned
from .._settings.tuning import TuningFile
from .._settings.variables import Adapters, Variables
from .._settings.workloads import Catalogue
from . import preflight
from .activation import describe_activation
from .configuration import build_configuration
from .downloads import due_downloads, folder_on_host
from .installation.checks import missing_os_packages, release_notes
from .installation.choice import InstallationFinder, due_installations, installation_notes
from .installation.images import ImageFinder
from .interruptions import deployed_port, interrupted_names
from .models import ModelFinder
from .rollback import describe_return
from .trials import due_trials


@dataclass(frozen=True)
class HostPlanner:
    variables: Variables
    facts: HostFacts
    catalogue: Catalogue
    finder: ModelFinder
    bundle: Bundle | None
    tuning: TuningFile | None = None
    # On any host of the fleet.
    revoked: Revocations | None = None

    def from_saved_facts(self) -> HostPlan:
        """It is held to all that needs no host, so that it can check an inventory."""
        variables, listener = self.variables, self.variables.gateway.listener()
        plan = self._plan(self._models("present", "drained", "stopped"), Deployed())
        problems = [
            *setting_problems(variables.gateway),
            *preflight.missing_packages(plan["services"], variables.install),
        ]
        if problems:
            return self._blocked(plan, [text for _code, text in problems])
        host_memory(plan, listener, host_pools(plan, {}))
        return {"plan": plan, "change": "unknown", "listener": listener}

    def for_deployment(self, survey: Survey, only_looking: bool = False) -> HostPlan:
        """A host that fails preflight is refused; but one that is only being sized still gets its plan."""
        variables, before = self.variables, survey["record"]
        if variables.state == "absent":
            return {
                "change": "remove" if survey["instances"] or before else "none",
                "absent": True,
                "serving": survey["serving"],
                "interrupts": interrupted_names(survey, None, {}, {}, is_moving=False),
                "deployed_port": deployed_port(survey),
                "allow_downtime": variables.gateway.allow_downtime,
            }
        deployed = before["plan"]["services"] if before else {}
        # The host's own state covers even the services that its variables leave out.
        states: States = {} if variables.state == "present" else dict.fromkeys(deployed, variables.state)
        states |= {name: choice.state for name, choice in variables.choices.items()}
        models = self._models("present")
        if not models and not any(states.get(name) == "absent" for name in deployed):
            return describe_activation(survey["links"][configs.CURRENT], before, states, survey, variables)
        kept = {name: deployed[name] for name in deployed if name not in models and states.get(name) != "absent"}
        on_host = Deployed(kept, configs.ports_of(before), preflight.foreign_ports(survey))
        plan = self._plan(models, on_host)
        try:
            installations = self._installations(plan, models, survey)
        except Refusal as refusal:
            if only_looking and refusal.code == "image":
                return self._blocked(plan, [refusal.text])
            raise
        configuration = build_configuration(
            without_forecast(plan),
            models,
            self._drafts(models),
            self._adapters(models),
            installations,
            variables,
            survey,
        )
        record, needed = configuration["record"], [*models.values(), *self._drafts(models).values()]
        adapters = [adapter for own in self._adapters(models).values() for adapter in own.values()]
        folder = variables.neighbours.models_dir
        downloads = due_downloads(survey, ((folder_on_host(model, folder), model) for model in [*needed, *adapters]))
        problems = list(listener_problems(paths.HOST_GATEWAY, variables.gateway, survey, self.revoked))
        if models:
            problems[:0] = preflight.host_problems(
                self.facts, survey, record, installations, variables.install, needed, downloads
            )
        problems += preflight.missing_packages({name: plan["services"][name] for name in models}, variables.install)
        problems += preflight.folder_problems(models, variables)
        problems += preflight.folder_problems(self._drafts(models), variables)
        if problems and only_looking:
            return self._blocked(plan, [text for _code, text in problems])
        refuse_first(problems)
        listener = variables.gateway.listener()
        # This refuses a request size that the gateway has no room for.
        host_memory(plan, listener, host_pools(plan, states))
        # An engine keeps the weights that it has loaded, so it must restart once they have been fetched again.
        in_use = [folder for folder, _model in models_in(record)]
        damaged = [path for path in survey["damaged"] if any(map(Path(path).is_relative_to, in_use))]
        files = configuration["files"]
        result = describe_activation(configuration["id"], record, states, survey, variables, files, bool(damaged))
        result["plan"] = plan
        result["notes"] += [
            f"{path} failed its checksum, so it is fetched again, and the replicas restart." for path in damaged
        ]
        if "certificate" in listener:
            result["notes"] += expiry_warnings("vllm_tls_certificate", listener["certificate"]["expires"], time.time())
        result["notes"] += [
            f"The service {name} is not listed, and stays as it is." for name in kept if name not in states
        ]
        result["notes"] += installation_notes(installations, survey)
        result["notes"] += release_notes(installations.values(), variables.install, plan["host"]["arch"])
        result["stage"] = self._staging(survey, installations, downloads, configuration)
        return result

    def for_return(self, survey: Survey, change: str, known: Sequence[str]) -> HostPlan:
        """To a change in the host's history, with what has been pruned since."""
        result = describe_return(survey, self.variables, change, known)
        config = str(result["config"])
        record = survey["records"][config]
        if record is None or config == survey["links"][configs.CURRENT]:
            return result
        pruned = (name for name, uses in record["uses"].items() if uses["runtime"] not in survey["runtimes"])
        installations = {name: self._as_recorded(record, name, survey) for name in pruned}
        downloads = due_downloads(survey, ((str(folder), model) for folder, model in models_in(record)))
        due = due_installations(installations.values(), survey)
        refuse_first(preflight.return_problems(self.facts, survey, config, record, due, downloads))
        result["notes"] += [
            f"{download['model']['name']} has been pruned, and is fetched again." for download in downloads
        ]
        result["notes"] += [f"{wanted['title']} has been pruned, and is installed again." for wanted in due]
        stored: Configuration = {"id": config, "record": record, "files": {}, "services": []}
        # It has passed them on this host.
        result["stage"] = {**self._staging(survey, installations, downloads, stored), "trials": []}
        return result

    def _as_recorded(self, record: Record, name: str, survey: Survey) -> Installation:
        """A runtime is named by its contents, so the same name shows that it would come out the same."""
        uses, install = record["uses"][name], self.variables.install
        source = install.install_source
        if source != "bundle" and ("image" in uses or source == "image"):
            source = "image" if "image" in uses else "auto"
        as_then = install.model_copy(
            update={"version": uses["version"], "image": uses.get("image"), "install_source": source}
        )
        planner = replace(self, variables=replace(self.variables, install=as_then))
        wanted = planner._installations(record["plan"], {name: record["models"][name]}, survey)[name]
        if wanted["runtime"] != uses["runtime"] or uses["overlay"] not in (wanted["overlay"], *survey["runtimes"]):
            raise Refusal(
                "pruned",
                f"The service {name} then ran on {uses['runtime']}, which has been pruned, and today's variables give "
                "other packages. Set vllm_install_source, vllm_pip_packages and vllm_extra_packages as they were then; "
                "or put the inventory back, and run deploy.",
            )
        return wanted

    def _models(self, *states: str) -> dict[str, ModelInfo]:
        return {
            name: self.finder.find(choice) for name, choice in self.variables.choices.items() if choice.state in states
        }

    def _drafts(self, models: dict[str, ModelInfo]) -> dict[str, ModelInfo]:
        return {name: self.finder.find(draft) for name in models if (draft := self.variables.choices[name].draft)}

    def _adapters(self, models: dict[str, ModelInfo]) -> Adapters:
        choices = {name: self.variables.choices[name].adapter_choices for name in models}
        return {
            name: {served: self.finder.find_adapter(own[served]) for served in own} for name, own in choices.items()
        }

    def _installations(self, plan: Plan, models: dict[str, ModelInfo], survey: Survey) -> dict[str, Installation]:
        install = self.variables.install
        images = ImageFinder(install, self.finder.fleet_revisions, self.finder.cache)
        cpu = f"{plan['host']['cpu_model']} {plan['host']['isa']} {plan['host']['native_bf16']}"
        finder = InstallationFinder(install, survey, plan["host"]["arch"], images, self.bundle, cpu)
        return {name: finder.find(plan["services"][name]) for name in models}

    def _blocked(self, plan: Plan, problems: list[str]) -> HostPlan:
        notes = [f"Not ready for deploy: {text}" for text in dict.fromkeys(problems)]
        return {"plan": plan, "change": "blocked", "listener": self.variables.gateway.listener(), "notes": notes}

    def _plan(self, models: dict[str, ModelInfo], deployed: Deployed) -> Plan:
        options = self.variables.planner_options(models, self._drafts(models), self._adapters(models)) | {
            "host": self.facts
        }
        return plan_tuned(find_engine, options, self.catalogue, deployed, self.tuning)

    def _staging(
        self,
        survey: Survey,
        installations: dict[str, Installation],
        downloads: list[Download],
        configuration: Configuration,
    ) -> Staging:
        due = due_installations(installations.values(), survey)
        if self.bundle:
            for upload in (upload for wanted in due for upload in wanted["uploads"]):
                self.bundle.verified(upload["folder"], upload["files"])
            for download in downloads:
                folder = str(model_folder(self.bundle.root, download["model"]))
                download["bundled_in"] = self.bundle.verified(folder, download["files"])
        lacks_user = paths.USER not in survey["users"]
        return {
            "packages": missing_os_packages(installations.values(), self.variables.install, survey),
            "user": lacks_user,
            "installations": due,
            "models": downloads,
            "trials": due_trials(configuration["record"], survey["record"]),
            "configuration": configuration,
            "due": bool(lacks_user or due or downloads or configuration["id"] not in survey["intact"]),
        }
