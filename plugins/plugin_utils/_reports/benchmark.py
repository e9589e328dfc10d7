"""Benchmark results as a table, as JSON, and as a page with plots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ...module_utils._base.system import to_json
from ...module_utils._contracts.host import Calibration
from ...module_utils._contracts.load import BENCHMARK_FORMAT_VERSION, LatencyTargets, MeasuredLoad
from ...module_utils._contracts.reports import BenchmarkedService, BenchmarkFile
from .._base.templates import render
from .._base.units import format_size
from .output import columns, service_label
from .plots import Plot, line_plot

HEADINGS = ("AT ONCE", "IN:OUT", "DONE", "TOKENS/S", "FIRST TOKEN MS", "PER TOKEN MS", "REQUEST MS", "GOOD/S", "MEMORY")
PREDICTED_HEADINGS = ("AT ONCE", "TOKENS/S", "FIRST TOKEN MS", "PER TOKEN MS")
CALIBRATION_HEADINGS = ("HOST", "KERNELS", "THREADS", "READS GB/S", "COMPUTES GOP/S")
Timing = Literal["first_token_ms", "per_token_ms", "request_ms"]
PLOTS: dict[Timing, str] = {
    "first_token_ms": "Time to first token, ms",
    "per_token_ms": "Time per token, ms",
    "request_ms": "Request, ms",
}
# Host -> service -> its description and its loads.
Results = dict[str, dict[str, BenchmarkedService]]


@dataclass(frozen=True)
class Section:
    """One service on the page."""

    label: str
    hardware: str
    engine: str
    dtype: str
    rows: list[list[str]]
    predictions: list[list[str]]
    origin: str
    conditions: dict[str, str]
    remarks: list[str]
    plots: list[Plot]


def benchmark_text(results: Results) -> str:
    parts = []
    for label, service in _services(results).items():
        parts += [f"{label}: {service['hardware']}; {_engine(service)}, {service['dtype']}"]
        parts += [columns(HEADINGS, [load_cells(load) for load in service["loads"]], HEADINGS)]
        if predictions := _predictions(service):
            parts += [f"Predicted, and how far that is from the above. {service['predicted']['origin']}"]
            parts += [columns(PREDICTED_HEADINGS, predictions[1:], PREDICTED_HEADINGS)]
        parts += [*(f"  {name}: {text}" for name, text in _conditions(service).items()), *_remarks(service), ""]
    return "\n".join([*parts, "Times are the median / the 95th percentile. GOOD/S counts requests within the targets."])


def benchmark_files(results: Results, targets: LatencyTargets) -> dict[str, str]:
    document: BenchmarkFile = {"format_version": BENCHMARK_FORMAT_VERSION, "latency_targets": targets, "hosts": results}
    views = [
        Section(
            label=label,
            hardware=service["hardware"],
            engine=_engine(service),
            dtype=service["dtype"],
            rows=[load_cells(load) for load in service["loads"]],
            predictions=_predictions(service),
            origin=service["predicted"]["origin"] if "predicted" in service else "",
            conditions=_conditions(service),
            remarks=_remarks(service),
            plots=_plots(service["loads"], targets),
        )
        for label, service in _services(results).items()
    ]
    return {
        "benchmark.html": render("vllm", "benchmark.html.j2", headings=HEADINGS, services=views, targets=targets),
        "benchmark.json": to_json(document),
    }


def calibrations_text(results: Mapping[str, Mapping[str, Calibration]]) -> str:
    rows = [
        [
            service_label(host, name),
            found["kernels"],
            str(found["threads"]),
            f"{found['bytes_per_second'] / 1e9:.1f}",
            f"{found['operations_per_second'] / 1e9:.0f}",
        ]
        for host, services in results.items()
        for name, found in services.items()
    ]
    return columns(CALIBRATION_HEADINGS, rows, CALIBRATION_HEADINGS[2:]) + "\nRun plan to see the speeds that follow."


def load_cells(load: MeasuredLoad) -> list[str]:
    good = load["good_requests_per_second"]
    return [
        str(load["concurrency"]),
        f"{load['input_tokens']}:{load['output_tokens']}",
        f"{load['completed']}/{load['requests']}",
        f"{load['tokens_per_second']:.1f}",
        *(f"{times['p50']:.0f} / {times['p95']:.0f}" if (times := load[key]) else "-" for key in PLOTS),
        "-" if good is None else f"{good:.2f}",
        format_size(load["peak_memory_bytes"]),
    ]


def _predictions(service: BenchmarkedService) -> list[list[str]]:
    """A table with its headings; or nothing, where no load was within the gateway's limit."""
    levels = {level["requests"]: level for level in service["predicted"]["levels"]} if "predicted" in service else {}
    rows = []
    for load in (load for load in service["loads"] if load["concurrency"] in levels and load["completed"]):
        level = levels[load["concurrency"]]
        pairs = [(level["tokens_per_second"], load["tokens_per_second"])]
        for key in ("first_token_ms", "per_token_ms"):
            pairs.append((level[key], times["p50"] if (times := load[key]) else 0))
        cells = (f"{ours:.1f} ({ours / found - 1:+.0%})" if found else "-" for ours, found in pairs)
        rows.append([str(load["concurrency"]), *cells])
    return [list(PREDICTED_HEADINGS), *rows] if rows else []


def _engine(service: BenchmarkedService) -> str:
    return f"{service.get('engine', 'vLLM')} {service['vllm_version']}"


def _services(results: Results) -> dict[str, BenchmarkedService]:
    return {
        service_label(host, name): service for host, services in results.items() for name, service in services.items()
    }


def _conditions(service: BenchmarkedService) -> dict[str, str]:
    stated = [load["conditions"] for load in service["loads"]]
    return {name.replace("_", " "): _merged([one[name] for one in stated]) for name in stated[0]}


def _merged(texts: list[str]) -> str:
    """A clause on which all loads agree is said once. Any other is said for each load, in the table's order."""
    clauses = zip(*(text.split("; ") for text in texts), strict=True)
    return "; ".join(" | ".join(clause) if len(set(clause)) > 1 else clause[0] for clause in clauses)


def _remarks(service: BenchmarkedService) -> list[str]:
    remarks = []
    for load in service["loads"]:
        if load["failed"]:
            remarks.append(f"At {load['concurrency']}, {load['failed']} request(s) failed: {load['first_error']}")
        if load["other_requests"]:
            remarks.append(
                f"At {load['concurrency']}, {load['other_requests']} request(s) of others shared the replicas."
            )
    return remarks


def _plots(loads: Sequence[MeasuredLoad], targets: LatencyTargets) -> list[Plot]:
    rate = {"tokens a second": [(load["concurrency"], load["tokens_per_second"]) for load in loads]}
    plots = [line_plot("Throughput", rate)]
    for key, title in PLOTS.items():
        measured = [(load["concurrency"], times) for load in loads if (times := load[key])]
        lines = {
            "median": [(level, times["p50"]) for level, times in measured],
            "95th percentile": [(level, times["p95"]) for level, times in measured],
        }
        plots += [line_plot(title, lines, targets.get(key))] if measured else []
    return plots
