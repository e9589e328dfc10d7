"""Benchmark results as a table, as JSON, and as a page with plots."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...module_utils._base.system import to_json
from .._base.templates import render
from .._base.units import format_size
from .output import columns, service_label
from .plots import line_plot

FORMAT_VERSION = 1
HEADINGS = ("AT ONCE", "IN:OUT", "DONE", "TOKENS/S", "FIRST TOKEN MS", "PER TOKEN MS", "REQUEST MS", "GOOD/S", "MEMORY")
PLOTS = {"first_token_ms": "Time to first token, ms", "per_token_ms": "Time per token, ms", "request_ms": "Request, ms"}
# Host -> service -> its description and its loads.
Results = Mapping[str, Mapping[str, Mapping[str, Any]]]


def benchmark_text(results: Results) -> str:
    parts = []
    for label, service in _services(results).items():
        parts += [f"{label}: {service['hardware']}; vLLM {service['vllm_version']}, {service['dtype']}"]
        parts += [columns(HEADINGS, [load_cells(load) for load in service["loads"]], HEADINGS)]
        parts += [*(f"  {name}: {text}" for name, text in _conditions(service).items()), *_remarks(service), ""]
    return "\n".join([*parts, "Times are the median / the 95th percentile. GOOD/S counts requests within the targets."])


def benchmark_files(results: Results, targets: Mapping[str, float]) -> dict[str, str]:
    views = [
        {
            **service,
            "label": label,
            "rows": [load_cells(load) for load in service["loads"]],
            "conditions": _conditions(service),
            "remarks": _remarks(service),
            "plots": _plots(service["loads"], targets),
        }
        for label, service in _services(results).items()
    ]
    return {
        "benchmark.html": render("vllm", "benchmark.html.j2", headings=HEADINGS, services=views, targets=targets),
        "benchmark.json": to_json({"format_version": FORMAT_VERSION, "latency_targets": targets, "hosts": results}),
    }


def load_cells(load: Mapping[str, Any]) -> list[str]:
    good = load["good_requests_per_second"]
    return [
        str(load["concurrency"]),
        f"{load['input_tokens']}:{load['output_tokens']}",
        f"{load['completed']}/{load['requests']}",
        f"{load['tokens_per_second']:.1f}",
        *(f"{load[key]['p50']:.0f} / {load[key]['p95']:.0f}" if load[key] else "-" for key in PLOTS),
        "-" if good is None else f"{good:.2f}",
        format_size(load["peak_memory_bytes"]),
    ]


def _services(results: Results) -> dict[str, Mapping[str, Any]]:
    return {
        service_label(host, name): service for host, services in results.items() for name, service in services.items()
    }


def _conditions(service: Mapping[str, Any]) -> dict[str, str]:
    stated = [load["conditions"] for load in service["loads"]]
    return {name.replace("_", " "): _merged([one[name] for one in stated]) for name in stated[0]}


def _merged(texts: list[str]) -> str:
    """Each clause once where the loads agree, else for each in the table's order."""
    clauses = zip(*(text.split("; ") for text in texts), strict=True)
    return "; ".join(" | ".join(clause) if len(set(clause)) > 1 else clause[0] for clause in clauses)


def _remarks(service: Mapping[str, Any]) -> list[str]:
    remarks = []
    for load in service["loads"]:
        if load["failed"]:
            remarks.append(f"At {load['concurrency']}, {load['failed']} request(s) failed: {load['first_error']}")
        if load["other_requests"]:
            remarks.append(
                f"At {load['concurrency']}, {load['other_requests']} request(s) of others shared the engines."
            )
    return remarks


def _plots(loads: list[Mapping[str, Any]], targets: Mapping[str, float]) -> list[dict[str, Any]]:
    rate = {"tokens a second": [(load["concurrency"], load["tokens_per_second"]) for load in loads]}
    plots = [line_plot("Throughput", rate)]
    for key, title in PLOTS.items():
        measured = [load for load in loads if load[key]]
        lines = {
            label: [(load["concurrency"], load[key][rank]) for load in measured]
            for rank, label in (("p50", "median"), ("p95", "95th percentile"))
        }
        plots += [line_plot(title, lines, targets.get(key))] if measured else []
    return plots
