"""Ranks vllm_candidates for one host. Hosts of one kind, with the same variables, share the work."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._contracts.host import HostFacts
from ..module_utils._contracts.raw import RawJson
from ..module_utils._contracts.reports import Candidate, Ranking
from ..module_utils._contracts.survey import Survey
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._base.refusal import Refusal
    from ..plugin_utils._base.units import GIB
    from ..plugin_utils._base.validation import validated
    from ..plugin_utils._deploy.models import ModelFinder
    from ..plugin_utils._fleet.ranking import best_fit, ranked
    from ..plugin_utils._settings.files.saved_facts import read_saved_facts
    from ..plugin_utils._settings.files.workloads_file import load_catalogue
    from ..plugin_utils._settings.service import Request
    from ..plugin_utils._settings.variables import ServiceChoice, read_variables


class Arguments(TypedDict):
    variables: RawJson
    # Or the name of a file that holds them.
    facts: HostFacts | str
    # For a host that is planned from saved facts, this is the result of a skipped task.
    survey: Survey


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> Mapping[str, Ranking]:
        # Each candidate has the host to itself, and what belongs to the present model is left out.
        variables = read_variables(args["variables"] | dict.fromkeys(("services", "adapters", "speculation", "state")))
        given, survey = args["facts"], args["survey"] if "links" in args["survey"] else None
        facts = read_saved_facts(self.find_file(given), self.host) if isinstance(given, str) else given
        host = validated(Request, {"host": facts}).host
        finder = ModelFinder(variables.install, survey, {}, self.cache, None, self.report)
        catalogue = load_catalogue(self.optional_file(variables.operation.workloads_file))
        hardware = f"{host.cpu_model or host.isa}, {host.physical_cores} cores"
        kind = [
            hardware,
            host.isa,
            len(host.numa_nodes or ()),
            round((host.memory_bytes or 0) / GIB),
            host.memory_bandwidth,
        ]

        def candidate(name: str) -> Candidate:
            try:
                model = finder.find(ServiceChoice(model=name))
            except Refusal as refusal:
                return {"model": name, "refusal": refusal.text}
            options = variables.planner_options({"default": model}, {}, {})
            return self.cache.get(["candidate", kind, options], lambda: best_fit(options | {"host": facts}, catalogue))

        found = ranked(map(candidate, dict.fromkeys(variables.operation.candidates)))
        return {"ranking": {"hosts": [self.host], "hardware": hardware, "candidates": found}}
