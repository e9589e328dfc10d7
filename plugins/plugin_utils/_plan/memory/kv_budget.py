"""How much KV cache a service should have: the operator's size, the formula, the workload's, or the tier's."""

from __future__ import annotations

from dataclasses import dataclass

from ....module_utils._contracts.plan import Source
from ..._base.refusal import Refusal
from ..._base.units import GIB, ceil_div, format_size, round_up
from ..allocation import Budget, CacheLayout
from ..engine import Setup

# RAM tier -> its range of KV cache, both in GiB.
TIERS = {16: (4, 6), 32: (8, 12), 64: (16, 32), 128: (40, 60), 256: (64, 100)}
# Where in that range a workload falls, from 0 to 1. Any other takes the low end.
PLACE_IN_RANGE = {"code": 0.25, "agent": 1.0, "rag": 1.0, "long_context": 1.0}


@dataclass(frozen=True)
class WorkingSet:
    """The blocks that the workload keeps in one replica."""

    # The blocks of one typical request, and those of them that hold its shared prefix.
    request: int
    shared: int
    prefixes: int
    reserved: int

    def blocks_for(self, requests: int) -> int:
        return self.prefixes * self.shared + requests * self._own

    def requests_in(self, blocks: int) -> int:
        usable = blocks - self.reserved
        # With no room for every prefix, each request holds its own.
        return max((usable - self.prefixes * self.shared) // self._own, usable // self.request, 1)

    @property
    def _own(self) -> int:
        """The blocks that a request shares with no other."""
        return max(1, self.request - self.shared)


def tier_of(memory: int) -> int | None:
    """A "64 GB" machine reports about 62 GiB, so 90% of a tier is enough."""
    return max((tier for tier in TIERS if memory * 10 >= tier * GIB * 9), default=None)


def working_set(setup: Setup, layout: CacheLayout, length: int, parallel: int) -> WorkingSet:
    traffic = setup.resolved.traffic
    tokens = min(traffic.request_tokens, length)
    prefix = min(traffic.definition.shared_prefix_tokens, tokens) if setup.prefix_caching else 0
    return WorkingSet(
        request=layout.request_blocks(tokens, setup.batch_tokens(length, parallel)),
        shared=layout.prefix_blocks(prefix),
        prefixes=traffic.cached_prefixes,
        reserved=layout.reserved_blocks,
    )


def whole_gib(size: int) -> int:
    """Rounds down, but leaves a size under 1 GiB as it is."""
    return size // GIB * GIB if size > GIB else size


def choose_budget(setup: Setup, layout: CacheLayout, floor: int, length: int, replicas: int, parallel: int) -> Budget:
    resolved, ranks = setup.resolved, replicas * parallel
    if not resolved.model.has_cache:
        return Budget(0, 0, "model", "An encoder has no KV cache.")
    total, per_rank = resolved.settings.kv_cache_space, resolved.requested.rank_kv_bytes
    if total or resolved.is_exact("rank_kv_bytes"):
        return _exact(total, per_rank if resolved.is_exact("rank_kv_bytes") else None, ranks, floor, length)
    concurrency = resolved.settings.concurrency
    if concurrency:
        blocks = working_set(setup, layout, length, parallel).blocks_for(ceil_div(concurrency, replicas))
        needed = blocks * layout.block_bytes
        size = round_up(max(ceil_div(needed * 5, 4), floor), GIB)
        text = f"{concurrency} requests need {format_size(needed)} on each rank; x 1.25, rounded up to whole GiB."
        return Budget(size, size, "formula", text)
    source: Source = "workload"
    total = per_rank * ranks if per_rank else resolved.traffic.definition.kv_cache_space
    if total:
        text = f"The workload {resolved.traffic.name} asks for {format_size(total)}."
    else:
        source = "tier"
        total, text = _from_tier(setup.resolved.host.memory_bytes or 0, resolved.traffic.name)
    share = whole_gib(total // ranks)
    if share < floor:
        text += f" Raised to {format_size(floor)} on each rank, to hold one request of {length} tokens."
    return Budget(max(share, floor), floor, source, text)


def _exact(total: int | None, per_rank: int | None, ranks: int, floor: int, length: int) -> Budget:
    share = per_rank or (total or 0) // ranks
    if total and total // ranks != share:
        raise Refusal(
            "conflict",
            f"vllm_kv_cache_space is {format_size(total)} for {ranks} rank(s), but an extra argument or variable "
            f"gives each rank {format_size(share)}. Remove one of them.",
            [{"kv_cache_space": None}],
        )
    origin = "vllm_kv_cache_space" if total else "the extra KV cache size"
    if share < floor:
        raise Refusal(
            "kv_cache_too_small",
            f"{origin} gives each of {ranks} rank(s) {format_size(share)} ({share} bytes), but one request of "
            f"{length} tokens needs {format_size(floor)} ({floor} bytes).",
            [{"kv_cache_space": f"{ceil_div(floor, GIB) * ranks}GiB"}, {"max_model_len": "auto"}],
        )
    return Budget(share, share, "variable" if total else "extra", f"Set by {origin}.")


def _from_tier(memory: int, workload: str) -> tuple[int, str]:
    tier = tier_of(memory)
    if tier is None:
        return memory // 4, f"Below the first tier: a quarter of {format_size(memory)} of RAM."
    low, high = TIERS[tier]
    size = low + (high - low) * PLACE_IN_RANGE.get(workload, 0)
    return int(size * GIB), f"The {tier} GB tier allows {low} to {high} GiB, and {workload} takes {size:g}."
