"""Plans one host for the vllm role. A refusal is a result, so that the fleet's table can show them all."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timezone
from typing import Literal, TypedDict

from ..module_utils._base.paths import HOST_GATEWAY, fingerprint
from ..module_utils._contracts.deployment import FleetHistory, Hooks, HostPlan
from ..module_utils._contracts.host import HostFacts
from ..module_utils._contracts.raw import RawJson
from ..module_utils._contracts.survey import Survey
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..module_utils._gateway.listener import is_loopback, is_wildcard
    from ..plugin_utils._base.certificates import distrust, server_context
    from ..plugin_utils._base.refusal import Refusal
    from ..plugin_utils._bundle.bundle import open_bundle
    from ..plugin_utils._deploy.activation import describe_activation, describe_restart
    from ..plugin_utils._deploy.host_plan import HostPlanner
    from ..plugin_utils._deploy.interruptions import names_of
    from ..plugin_utils._deploy.models import ModelFinder
    from ..plugin_utils._deploy.rollback import describe_rollback
    from ..plugin_utils._gateway.members import certificate_name, outcome_of
    from ..plugin_utils._gateway.tls import Certifier
    from ..plugin_utils._settings.files.cases_file import planned_cases
    from ..plugin_utils._settings.files.saved_facts import read_saved_facts
    from ..plugin_utils._settings.files.tuning_file import load_tuning
    from ..plugin_utils._settings.files.workloads_file import load_catalogue
    from ..plugin_utils._settings.variables import Variables, read_variables


class Arguments(TypedDict):
    intent: Literal["deploy", "plan", "status", "restart", "rollback", "maintain"]
    variables: RawJson
    # Or the name of a file that holds them.
    facts: HostFacts | str
    # For a host that is planned from saved facts, this is the result of a skipped task.
    survey: Survey
    history: FleetHistory
    # For maintain: whether anything is due on this host.
    is_due: bool


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> HostPlan:
        given = args["facts"]
        try:
            variables = read_variables(args["variables"])
            facts = read_saved_facts(self.find_file(given), self.host) if isinstance(given, str) else given
            hooks, given = self._hooks(variables), facts
            if "links" in args["survey"]:
                variables = self._with_certificate(variables, args["survey"])
            planned = self._plan(args, variables, facts)
            if args["intent"] in ("deploy", "plan"):
                planned["cases"] = planned_cases(variables, planned.get("plan"), self.find_file, self.cache)
        except Refusal as refusal:
            # A suggestion for one of several services repeats every model's metadata, and the text says it all.
            planned = {"change": "none", "refusal": {"code": refusal.code, "text": refusal.text}}
            if not isinstance(given, str):
                planned["facts"] = given
            return planned
        # One stamp for the whole run lets rollback tell which hosts this change reached.
        stamp = self.cache.get(["stamp"], lambda: datetime.now(timezone.utc).isoformat())
        planned.setdefault("last_change", {"stamp": stamp, "undone": False})
        restarts = "maintains" in planned or "restart" in planned.get("instance_changes", {}).values()
        if any(hooks.values()) and restarts:
            planned["hooks"] = hooks
        planned["facts"], planned["max_unavailable"] = facts, variables.operation.max_unavailable
        if args["intent"] == "maintain" and self._has_gateways_on_hosts():
            planned["max_unavailable"] = "1"  # a larger batch could hold every fleet gateway
        planned["address"] = variables.operation.advertise_address or self._address(variables)
        if outcome := outcome_of(self.host, planned):
            planned["outcome"] = outcome
        if planned.get("config") and not planned["keeps_gateway"] and "own_certificate" not in planned["listener"]:
            planned["distrusted_by"] = self._distrust(variables, planned["address"], args["history"]["authorities"])
        return planned

    def _with_certificate(self, variables: Variables, survey: Survey) -> Variables:
        certifier, installed = Certifier(self.cache, self.host, self.address), survey["own_certificates"][HOST_GATEWAY]
        settings = certifier.completed(
            HOST_GATEWAY, variables.gateway, installed, variables.operation.advertise_address
        )
        return replace(variables, gateway=settings)

    def _distrust(self, variables: Variables, address: str, authorities: list[str]) -> dict[str, str]:
        """Only here is the host's key at hand, which a trial handshake needs."""
        settings, name = variables.gateway, certificate_name(self.host, address)
        server = server_context(settings.tls_certificate or "", settings.tls_key) if settings.tls_key else None
        verdicts = {fingerprint([ca]): distrust(server, ca, name) for ca in authorities} if server else {}
        return {digest: reason for digest, reason in verdicts.items() if reason}

    def _plan(self, args: Arguments, variables: Variables, facts: HostFacts) -> HostPlan:
        survey = args["survey"] if "links" in args["survey"] else None
        if survey and args["intent"] == "restart":
            return describe_restart(survey, variables)
        if survey and args["intent"] == "maintain":
            return _describe_maintenance(survey, variables, args["is_due"])
        change = variables.operation.rollback_to if args["intent"] == "rollback" else None
        if survey and args["intent"] == "rollback" and not change:
            return describe_rollback(survey, variables, args["history"]["newest_change"])
        planning = any(choice.state == "present" for choice in variables.choices.values()) or not survey
        operation, folder = variables.operation, variables.install.bundle
        bundle = open_bundle(self.find_file(folder), self.cache) if folder and planning else None
        finder = ModelFinder(variables.install, survey, args["history"]["revisions"], self.cache, bundle, self.report)
        catalogue = load_catalogue(self.optional_file(operation.workloads_file) if planning else None)
        tuning = load_tuning(self.find_file(operation.tuning_file)) if operation.tuning_file and planning else None
        planner = HostPlanner(variables, facts, catalogue, finder, bundle, tuning, args["history"]["revoked"])
        if survey and change:
            return planner.for_return(survey, change, args["history"]["changes"])
        return planner.for_deployment(survey, args["intent"] != "deploy") if survey else planner.from_saved_facts()

    def _hooks(self, variables: Variables) -> Hooks:
        neighbours = variables.neighbours
        return {
            "before": self.task_file("vllm_before_restart", neighbours.before_restart),
            "after": self.task_file("vllm_after_restart", neighbours.after_restart),
        }

    def _has_gateways_on_hosts(self) -> bool:
        return not set(self.task_vars["groups"].get("vllm_gateway", ())).isdisjoint(
            self.task_vars["ansible_play_hosts_all"]
        )

    def _address(self, variables: Variables) -> str:
        listener = variables.gateway.listener()
        if is_wildcard(listener) or is_loopback(listener):
            return self.address
        return listener["bind_address"]


def _describe_maintenance(survey: Survey, variables: Variables, is_due: bool) -> HostPlan:
    """A restart in which all replicas are away at once. A host where nothing is due is only proved."""
    if not (is_due and survey["record"]):
        return describe_activation(survey["links"]["current"], survey["record"], {}, survey, variables)
    planned = describe_restart(survey, variables)
    serving = {name: state for name, state in planned["states"].items() if state == "present"}
    planned["overlaps"], planned["cannot_overlap"] = {}, {}  # nothing runs on the host meanwhile
    return {**planned, "maintains": True, "interrupts": names_of(survey["record"], serving), "notes": []}
