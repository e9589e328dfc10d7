"""Reads a host's replicas, and holds them against the plan, the inventory and their own traffic."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TypedDict, cast

from ..module_utils._base import paths
from ..module_utils._contracts.deployment import HostPlan
from ..module_utils._contracts.host import HostFacts
from ..module_utils._contracts.load import HostStatus
from ..module_utils._contracts.raw import RawJson
from ..module_utils._contracts.record import Record
from ..module_utils._contracts.reports import HostReport, ServiceReport
from ..module_utils._contracts.survey import Survey
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._analysis import health
    from ..plugin_utils._analysis.gateway_health import expired, expiring, refusal_warnings
    from ..plugin_utils._analysis.recommendation import recommend
    from ..plugin_utils._analysis.slowness import slowness
    from ..plugin_utils._base.refusal import Refusal
    from ..plugin_utils._deploy.replanning import Replanner
    from ..plugin_utils._deploy.speed import predictor_of
    from ..plugin_utils._settings.files.workloads_file import load_catalogue
    from ..plugin_utils._settings.variables import read_variables


class Arguments(TypedDict):
    variables: RawJson
    survey: Survey
    planned: HostPlan


class ActionModule(Action[Arguments]):
    def act(self, args: Arguments) -> Mapping[str, object]:
        survey, planned = args["survey"], args["planned"]
        record = survey["record"]
        if not record:
            expected = planned["change"] != "none" or planned.get("refusal")
            return HostReport(services={}, drift=[], problems=["Nothing is deployed. Run deploy."] if expected else [])
        result = self.call("_status", {})
        if result.get("failed"):
            return result
        status = cast(HostStatus, result)
        services = health.service_reports(status, record, survey["states"])
        if not planned.get("refusal"):
            self._recommend(args, record, services)
        gateway = survey["gateways"][paths.HOST_GATEWAY]
        report = HostReport(
            services=services,
            usage=status["usage"],
            history=survey["history"],
            problems=[*health.problems(status, services), *health.damage(survey), *expired(gateway)],
            drift=list(health.drift(services, record, survey, planned["facts"], planned)),
        )
        healed = [*health.incidents(status), *refusal_warnings(status["harmful_requests"])]
        return {**report, "soon": [*expiring(gateway), *healed, *self._slowness(record, services, planned["facts"])]}

    def _slowness(self, record: Record, services: dict[str, ServiceReport], facts: HostFacts) -> list[str]:
        said: list[str] = []
        for name, service in record["plan"]["services"].items():
            with suppress(Refusal):  # facts that cannot be planned from are reported as drift
                said += slowness(name, service, services[name], predictor_of(record, name, facts))
        return list(dict.fromkeys(said))

    def _recommend(self, args: Arguments, record: Record, services: dict[str, ServiceReport]) -> None:
        variables = read_variables(args["variables"])
        catalogue = load_catalogue(self.optional_file(variables.operation.workloads_file))
        replanner = Replanner(variables, args["planned"]["facts"], catalogue, args["survey"])
        for name in services.keys() & variables.choices.keys():
            deployed, limit = record["plan"]["services"][name], record["models"][name]["max_context"]
            services[name]["recommendation"] = recommend(
                deployed, services[name], limit, partial(replanner.service, name)
            )
