"""Drives a deployed service through its host's gateway, at several levels of concurrency."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._base.errors import OperatorError
from .._base.job import Progress
from .._service.proof import Endpoint
from .generator import load_generator
from .meter import Meter, planned_requests, workload_load

LEAST_REQUESTS = 4
WAVES = 2


def default_levels(limit: int) -> list[int]:
    return sorted({1, max(1, limit // 4), max(1, limit // 2), limit})


def benchmark(
    record: Mapping[str, Any],
    name: str,
    gateway: Endpoint,
    levels: Sequence[int],
    targets: Mapping[str, float],
    seed: int,
    progress: Progress,
) -> dict[str, Any]:
    service = record["plan"]["services"][name]
    loads = []
    with load_generator(service, record["uses"][name], seed, gateway.api_key) as generator:
        meter = Meter(generator, gateway.url, service, targets, progress)
        meter.warm_up()
        for level in levels or default_levels(planned_requests(service)):
            loads.append(meter.measure(workload_load(service, level, max(LEAST_REQUESTS, WAVES * level))))
            if not any(load["completed"] for load in loads):
                raise OperatorError(f"No request completed: {loads[0]['first_error']}. Run status to see why.")
    return {"loads": loads}
