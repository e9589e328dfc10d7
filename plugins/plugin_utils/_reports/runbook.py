"""A capacity record as a Markdown page for a runbook."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .._analysis.conditions import describe_service
from .._base.templates import render
from .._base.units import format_size
from .._gateway.files import queue_length
from .._gateway.pools import host_pools
from .._settings.gateway import Listener
from .benchmark import load_cells


def runbook_page(host: str, name: str, survey: Mapping[str, Any], capacity: Mapping[str, Any]) -> str:
    record = survey["record"]
    service = record["plan"]["services"][name]
    instance, listener = service["instances"][0], Listener(**survey["gateways"]["gateway"]["listener"])
    pool = next(pool for pool in host_pools(record["plan"], {}) if pool.announce == name)
    loads = [*capacity["prompts"], *capacity["concurrency"]]
    return render(
        "vllm",
        "capacity.md.j2",
        text=_as_text,
        size=format_size,
        host=host,
        name=name,
        service=service,
        instance=instance,
        about=describe_service(record, name),
        capacity=capacity,
        ladders={key: [_row(load) for load in capacity[key]] for key in ("prompts", "concurrency")},
        peak=max((load["peak_memory_bytes"] for load in loads), default=0),
        places=pool.capacity,
        waiting=queue_length(listener, pool),
        queue_timeout=listener.queue_timeout,
    )


def _row(load: Mapping[str, Any]) -> list[str]:
    *figures, _good, memory = load_cells(load)
    return [*figures, str(load["preemptions"]), memory]


def _as_text(value: object) -> str:
    return re.sub(r"([\\`*<>\[\]|&]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))
