"""Prints and writes what benchmark measured on all hosts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._base.system import to_json
from ..module_utils._contracts.reports import HostBenchmark
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._reports.benchmark import benchmark_files, benchmark_text, calibrations_text
    from ..plugin_utils._reports.output import file_stem, write_reports


class Arguments(TypedDict):
    # That of a host that failed is empty.
    results: dict[str, HostBenchmark]
    folder: str


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> Mapping[str, object]:
        results = args["results"]
        if loaded := {host: result["services"] for host, result in results.items() if result.get("services")}:
            files = benchmark_files(loaded, results[next(iter(loaded))]["targets"])
            say(f"\n{benchmark_text(loaded)}\n{write_reports(args['folder'], files)}")
        if timed := {host: result["calibrations"] for host, result in results.items() if result.get("calibrations")}:
            say(f"\n{calibrations_text(timed)}")
        for host, result in results.items():
            for name, report in result.get("capacities", {}).items():
                stem = f"capacity-{file_stem(host)}-{name}"
                files = {f"{stem}.md": report["page"], f"{stem}.json": to_json(report["capacity"])}
                say(f"\n{report['page']}\n{write_reports(args['folder'], files)}")
        return {}
