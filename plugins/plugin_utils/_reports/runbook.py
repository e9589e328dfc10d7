"""A capacity record as a Markdown page for a runbook."""

from __future__ import annotations

import re

from ...module_utils._contracts.gateway import Listener
from ...module_utils._contracts.load import CapacityRecord, MeasuredLoad
from ...module_utils._contracts.record import Record
from .._analysis.conditions import describe_service
from .._base.templates import render
from .._base.units import format_size
from .._gateway.files import queue_length
from .._gateway.pools import host_pools
from .benchmark import load_cells


def runbook_page(host: str, name: str, record: Record, listener: Listener, capacity: CapacityRecord) -> str:
    service = record["plan"]["services"][name]
    instance = service["instances"][0]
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
        queue_timeout=listener["queue_timeout"],
    )


def _row(load: MeasuredLoad) -> list[str]:
    *figures, _good, memory = load_cells(load)
    return [*figures, str(load["preemptions"]), memory]


def _as_text(value: object) -> str:
    """On one line, and with nothing that Markdown would take for markup."""
    return re.sub(r"([\\`*<>\[\]|&]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))
