"""A service's memory for one choice of dtype, length and layout."""

from __future__ import annotations

from dataclasses import dataclass

from .._base.units import ceil_div
from .._engines.vllm.engine import Engine
from .._engines.vllm.kv_layout import KvLayout
from .._engines.vllm.memory import Footprint, rank_footprint
from .._settings.service import LONGEST_THAT_FITS
from .kv_budget import Budget, choose_budget

LEAST_REQUESTS = 16


@dataclass(frozen=True)
class Shape:
    replicas: int
    parallel: int
    # Compute threads of the largest rank.
    threads: int
    spares_a_core: bool


@dataclass(frozen=True)
class Sizing:
    shape: Shape
    dtype: str
    length: int
    layout: KvLayout
    floor: int
    budget: Budget
    footprint: Footprint
    one_process: bool

    @property
    def least_bytes(self) -> int:
        """For each rank."""
        return self.footprint.total + self.budget.least


def request_limit(engine: Engine, replicas: int, threads: int) -> int:
    """What one instance's CPUs should serve at once, whatever its cache holds."""
    concurrency = engine.wishes.settings.concurrency
    share = ceil_div(concurrency, replicas) if concurrency else max(LEAST_REQUESTS, threads)
    return int(engine.wishes.get("max_num_seqs") or share)


def size_service(engine: Engine, shape: Shape, dtype: str, length: int | None = None) -> Sizing:
    """An automatic length starts at one block, and grows once every service has its cache."""
    model = engine.wishes.model
    automatic = engine.max_model_len == LONGEST_THAT_FITS
    length = length or (min(engine.block_size, model.max_context) if automatic else engine.max_model_len)
    layout = engine.layout(dtype, shape.parallel)
    floor = layout.floor_bytes(length, engine.batch_tokens(length, shape.parallel))
    requests = request_limit(engine, shape.replicas, shape.threads * shape.parallel)
    budget = choose_budget(
        engine, layout, floor, model.max_context if automatic else length, shape.replicas, shape.parallel
    )
    # As a process of its own, the scheduler spins while it waits, on a core that the model needs.
    one_process = engine.may_be_one_process and shape.parallel == 1 and not shape.spares_a_core
    footprint = rank_footprint(engine, dtype, shape.parallel, length, requests, shape.threads, one_process)
    return Sizing(shape, dtype, length, layout, floor, budget, footprint, one_process)
