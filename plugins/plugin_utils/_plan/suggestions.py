"""Finds the nearest settings that would turn a refusal into a plan, by trying them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator

from .._base.refusal import Change, Refusal
from .._base.units import GIB
from .._settings.service import ServiceSettings

Accepts = Callable[[Change], bool]
LENGTH_STEP = 128
LOOSENED = ("kv_cache_space", "concurrency", "dtype", "speculation", "replicas", "tensor_parallel_size", "cores")


def workable_changes(
    refusal: Refusal, settings: ServiceSettings | None, accepts: Accepts, is_useful: Accepts
) -> list[Change]:
    """A change that is accepted may still be of no use, as a length is that the workload's requests exceed."""
    if refusal.code != "does_not_fit" or settings is None or settings.model is None:
        return [hint for hint in refusal.hints if accepts(hint) and is_useful(hint)]
    unset: Change = {key: None for key in LOOSENED if getattr(settings, key)}
    if not accepts({**unset, "max_model_len": min(LENGTH_STEP, settings.model.max_context)}):
        return []  # the weights alone are too large, and no search will help
    longest = settings.model.max_context // LENGTH_STEP
    changes = list(filter(is_useful, _single_changes(settings, longest, accepts)))
    if not changes and accepts(unset):
        return [unset]
    shorter = _largest(longest, lambda steps: {**unset, "max_model_len": steps * LENGTH_STEP}, accepts)
    return changes or list(filter(is_useful, shorter))


def describe(change: Change) -> str:
    return " and ".join(f"{key} unset" if value is None else f"{key}: {value}" for key, value in change.items())


def _single_changes(settings: ServiceSettings, longest: int, accepts: Accepts) -> Iterator[Change]:
    if settings.kv_cache_space:
        yield from _largest(settings.kv_cache_space // GIB, lambda size: {"kv_cache_space": f"{size}GiB"}, accepts)
    elif settings.concurrency:
        yield from _largest(settings.concurrency, lambda count: {"concurrency": count}, accepts)
    if settings.replicas:
        yield from _largest(settings.replicas - 1, lambda count: {"replicas": count}, accepts)
    others: list[Change] = [{"dtype": "bfloat16"}] if settings.dtype == "float32" else []
    others += [{key: None} for key in ("speculation", "tensor_parallel_size", "cores") if getattr(settings, key)]
    yield from filter(accepts, others)
    if not settings.kv_cache_space:
        yield from _largest(longest, lambda steps: {"max_model_len": steps * LENGTH_STEP}, accepts)


def _largest(most: int, change: Callable[[int], Change], accepts: Accepts) -> Iterator[Change]:
    """The change for the largest accepted number from 1 to ``most``, if there is one."""
    numbers = range(most, 0, -1)
    first = bisect_left(numbers, True, key=lambda number: accepts(change(number)))
    if first < most:
        yield change(numbers[first])
