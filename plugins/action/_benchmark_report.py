"""Prints and writes what benchmark measured on all hosts."""

from __future__ import annotations

from typing import Any

from ..module_utils._base.system import to_json
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._reports.benchmark import benchmark_files, benchmark_text
    from ..plugin_utils._reports.output import file_stem, write_reports


class ActionModule(Action):
    _requires_connection = False

    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        measured = self.results_with("services", "__vllm_benchmark")
        results = {host: result["services"] for host, result in measured.items()}
        if results and args["mode"] == "load":
            files = benchmark_files(results, next(iter(measured.values()))["targets"])
            say(f"\n{benchmark_text(results)}\n{write_reports(args['folder'], files)}")
            return {}
        for host, services in results.items():
            for name, service in services.items():
                stem = f"capacity-{file_stem(host)}-{name}"
                files = {f"{stem}.md": service["page"], f"{stem}.json": to_json(service["capacity"])}
                say(f"\n{service['page']}\n{write_reports(args['folder'], files)}")
        return {}
