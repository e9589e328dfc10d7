"""Tunes each service of a host, unless another host of its kind does in this run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict, cast

from ..module_utils._contracts.host import HostFacts
from ..module_utils._contracts.raw import RawJson
from ..module_utils._contracts.reports import HostTuning, TuningRun
from ..module_utils._contracts.survey import Survey
from ..module_utils._contracts.tuning import TuningResult
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..plugin_utils._analysis.experiment import plan_experiment
    from ..plugin_utils._analysis.measurable import measurable_services, served_now
    from ..plugin_utils._deploy.replanning import Replanner
    from ..plugin_utils._settings.files.tuning_file import load_tuning, tuning_path
    from ..plugin_utils._settings.files.workloads_file import load_catalogue
    from ..plugin_utils._settings.variables import read_variables


class Arguments(TypedDict, total=False):
    # Whether only to say what it would take out, and for how long.
    only_choose: bool
    variables: RawJson
    facts: HostFacts
    survey: Survey
    folder: str


class ActionModule(Action[Arguments]):
    def act(self, args: Arguments) -> Mapping[str, object]:
        variables, survey = read_variables(args["variables"]), args["survey"]
        operation, measuring = variables.operation, variables.measuring
        # A file that cannot take the result must not be found out an hour from now.
        path = tuning_path(self.optional_file(operation.tuning_file), args["folder"])
        load_tuning(path)
        replanner = Replanner(
            variables, args["facts"], load_catalogue(self.optional_file(operation.workloads_file)), survey
        )
        record, measurable = measurable_services(survey, "present", "drained")
        listed = [name for name in measurable if name in variables.choices]
        experiments = {name: plan_experiment(replanner, name, measuring) for name in listed}
        own = {name: one for name, one in experiments.items() if self.claims(["tune", one["when"], str(path)])}
        if not own:
            return {
                "skipped": True,
                "msg": "Another host of this kind is tuned, or the inventory lists no service here.",
            }
        if args.get("only_choose"):
            seconds = 60 * measuring.tune_minutes
            self.report(f"is tuned for up to {measuring.tune_minutes} min, and then started as it was.")
            return {"interrupts": served_now(record, survey, own), "seconds": seconds}
        if self._task.check_mode:
            return {"changed": True, "msg": f"It would drain and tune {', '.join(own)}."}
        runs: dict[str, TuningRun] = {}
        tuned: HostTuning = {"runs": runs, "path": str(path), "in_use": bool(operation.tuning_file)}
        seconds_each = 60 * measuring.tune_minutes // len(own)
        for name, experiment in own.items():
            options = {
                "service": name,
                "goal": experiment["goal"],
                "axes": experiment["axes"],
                "targets": variables.targets(name),
                "seconds": seconds_each,
                "drain_timeout": operation.drain_timeout,
                "start_timeout": operation.start_timeout,
            }
            result = self.run_job("_tune", options, {"candidates": experiment["candidates"]}, seconds_each)
            if result.get("failed"):
                return {**result, **tuned}
            found = cast(TuningResult, result)
            runs[name] = {
                "when": experiment["when"],
                "settings": found["settings"],
                "gain": found["gain"],
                "trials": found["trials"],
            }
        return {"changed": True, **tuned}
