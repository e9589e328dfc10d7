"""Prints every host's trials, and adds the results to the tuning files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from ..module_utils._base.system import to_json
from ..module_utils._contracts.reports import HostTuning, TuneFile
from ..module_utils._contracts.tuning import FORMAT_VERSION
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._reports.output import service_label, write_reports
    from ..plugin_utils._reports.tuning import tuning_run_text
    from ..plugin_utils._settings.files.tuning_file import load_tuning, tuning_text
    from ..plugin_utils._settings.tuning import Result


class Arguments(TypedDict):
    results: dict[str, HostTuning]
    folder: str


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> Mapping[str, object]:
        hosts = {host: result for host, result in args["results"].items() if result.get("runs")}
        for host, result in hosts.items():
            path, runs = Path(result["path"]), result["runs"]
            say("\n".join(["", *(tuning_run_text(service_label(host, name), run) for name, run in runs.items())]))
            fresh = [
                Result.model_validate({"when": run["when"], "settings": run["settings"], "gain": run["gain"]})
                for run in runs.values()
            ]
            written = write_reports(path.parent, {path.name: tuning_text(load_tuning(path), fresh)})
            step = "Run deploy" if result["in_use"] else "Name it in vllm_tuning_file, and run deploy"
            say(f"{written} {step} to apply it.")
        if hosts:
            trials: TuneFile = {
                "format_version": FORMAT_VERSION,
                "hosts": {host: result["runs"] for host, result in hosts.items()},
            }
            write_reports(args["folder"], {"tune.json": to_json(trials)})
        return {"changed": bool(hosts)}
