"""The tuner's search: one group of settings at a time, keeping a change only if it beats the noise."""

from __future__ import annotations

import json
import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Callable

from .._base.errors import OperatorError
from .._contracts.tuning import Settings
from .meter import OutOfTime

# Starts engines with the settings, and gives a function that scores one load on them. Higher is better.
Start = Callable[[Settings], AbstractContextManager[Callable[[], float]]]
# How many loads a trial gets: usually, and when its lead stays in doubt.
ROUNDS, MOST_ROUNDS = 3, 6
# A first load this far behind the best is not repeated.
HOPELESS = 0.8
# Two starts of the same settings differ by about this share, however steady the loads within each.
LEAST_NOISE = 0.05


@dataclass
class Trial:
    settings: Settings
    scores: list[float] = field(default_factory=list)
    verdict: str = "out of time"

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return statistics.stdev(self.scores) / math.sqrt(len(self.scores)) if len(self.scores) > 1 else 0


def key_of(settings: Mapping[str, object]) -> str:
    return json.dumps(settings, sort_keys=True)


def noise(one: Trial, other: Trial) -> float:
    return max(LEAST_NOISE * one.mean, 2 * math.hypot(one.error, other.error))


def search(axes: Sequence[Sequence[Settings]], plannable: Collection[str], start: Start) -> tuple[Trial, list[Trial]]:
    """The best trial, and all of them. The first is the planner's own choice, which must run."""
    best = Trial({})
    trials = [best]
    try:
        with start({}) as score:
            while len(best.scores) < ROUNDS:
                best.scores.append(score())
        best.verdict = "the planner's choice"
        for alternatives in axes:
            # An axis's alternatives replace each other, so each is laid over what was best before it.
            for settings in [{**best.settings, **change} for change in alternatives]:
                if key_of(settings) in plannable:
                    trials.append(Trial(settings))
                    best = _challenge(best, trials[-1], start)
    except OutOfTime:
        pass
    return best, trials


def _challenge(best: Trial, trial: Trial, start: Start) -> Trial:
    try:
        with start(trial.settings) as score:
            trial.scores.append(score())
            while _is_open(best, trial):
                trial.scores.append(score())
    except OperatorError as error:
        trial.verdict = f"failed: {error.text}"
        return best
    lead = trial.mean - best.mean
    trial.verdict = "within the noise" if abs(lead) <= noise(best, trial) else "faster" if lead > 0 else "slower"
    return trial if trial.verdict == "faster" else best


def _is_open(best: Trial, trial: Trial) -> bool:
    """Whether another load could still change the verdict."""
    if len(trial.scores) < ROUNDS:
        return max(trial.scores) >= HOPELESS * best.mean
    # Ahead, but not yet clearly: more loads may settle it.
    return len(trial.scores) < MOST_ROUNDS and LEAST_NOISE * best.mean < trial.mean - best.mean <= noise(best, trial)
