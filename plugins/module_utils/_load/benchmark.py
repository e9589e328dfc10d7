"""Drives a deployed service through its host's gateway, at several levels of concurrency."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.errors import OperatorError
from .._base.job import Progress
from .._contracts.host import BenchmarkedLevel
from .._contracts.load import BenchmarkResult, LatencyTargets, MeasuredLoad
from .._contracts.plan import Service
from .._contracts.record import Record
from .._system.endpoint import Endpoint
from .generator import Load, load_generator
from .meter import Meter, planned_requests, workload_load

LEAST_REQUESTS = 4
# A load sends this many times as many requests as it runs at once.
WAVES = 2


def benchmark_loads(service: Service, levels: Sequence[int]) -> list[Load]:
    limit = planned_requests(service)
    levels = levels or sorted({1, max(1, limit // 4), max(1, limit // 2), limit})
    return [workload_load(service, level, max(LEAST_REQUESTS, WAVES * level)) for level in levels]


def benchmark(
    record: Record,
    name: str,
    gateway: Endpoint,
    levels: Sequence[int],
    targets: LatencyTargets,
    seed: int,
    progress: Progress,
) -> BenchmarkResult:
    service = record["plan"]["services"][name]
    interface = service["interface"]
    loads = []
    with load_generator(service, interface, record["uses"][name], seed, gateway.api_key) as generator:
        meter = Meter(generator, gateway.url, service, interface, targets, progress)
        meter.warm_up()
        for wanted in benchmark_loads(service, levels):
            loads.append(meter.measure(wanted))
            if not any(load["completed"] for load in loads):
                raise OperatorError(f"No request completed: {loads[0]['first_error']}. Run status to see why.")
    return {"loads": loads}


def undisturbed_levels(service: Service, loads: Sequence[MeasuredLoad]) -> list[BenchmarkedLevel]:
    """Those in which nothing failed, nobody else was served, and nothing queued at the gateway."""
    levels: list[BenchmarkedLevel] = []
    for load in loads:
        first, each = load["first_token_ms"] or load["request_ms"], load["per_token_ms"]
        if first and not (load["failed"] or load["other_requests"] or load["concurrency"] > planned_requests(service)):
            levels.append(
                {
                    "requests": load["concurrency"],
                    "tokens_per_second": load["tokens_per_second"],
                    "first_token_ms": first["p50"],
                    "per_token_ms": each["p50"] if each else 0,
                }
            )
    return levels
