"""Prints every host's trials, and adds the results to the tuning files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..module_utils._base.system import to_json
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._reports.output import service_label, write_reports
    from ..plugin_utils._reports.tuning import tuning_run_text
    from ..plugin_utils._settings.tuning import FORMAT_VERSION, Result
    from ..plugin_utils._settings.tuning_file import load_tuning, tuning_text


class ActionModule(Action):
    _requires_connection = False

    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        hosts = {host: result for host, result in self.results_with("runs", "__vllm_tune").items() if result["runs"]}
        for host, result in hosts.items():
            path, runs = Path(result["path"]), result["runs"]
            say("\n".join(["", *(tuning_run_text(service_label(host, name), run) for name, run in runs.items())]))
            fresh = [Result(when=run["when"], settings=run["settings"], gain=run["gain"]) for run in runs.values()]
            written = write_reports(path.parent, {path.name: tuning_text(load_tuning(path), fresh)})
            step = "Run deploy" if result.get("in_use") else "Name it in vllm_tuning_file, and run deploy"
            say(f"{written} {step} to apply it.")
        if hosts:
            trials = {
                "format_version": FORMAT_VERSION,
                "hosts": {host: result["runs"] for host, result in hosts.items()},
            }
            write_reports(args["folder"], {"tune.json": to_json(trials)})
        return {"changed": bool(hosts)}
