"""One step of any engine: the most tokens in it, and the longest that it may take."""

from __future__ import annotations

from ...module_utils._contracts.plan import Service
from .._base.units import round_up
from .._settings.model import Model

# Operations a second on one core, well under what was measured, by whether the CPU computes the dtype natively.
SLOW_CORE_RATE = {True: 20e9, False: 5e9}
SHORTEST_STEP_LIMIT = 300


def planned_step_tokens(service: Service, flag: str) -> int:
    start = f"{flag}="
    return next(int(word.removeprefix(start)) for word in service["instances"][0]["args"] if word.startswith(start))


def step_seconds(model: Model, tokens: int, threads: int, is_native: bool = False) -> int:
    seconds = int(2 * model.parameters * tokens / (SLOW_CORE_RATE[is_native] * threads))
    return max(SHORTEST_STEP_LIMIT, round_up(seconds, 60))
