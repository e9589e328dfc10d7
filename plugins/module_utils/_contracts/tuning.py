"""A tuning experiment, as the controller plans it, and what the host finds by running it."""

from __future__ import annotations

from typing import TypedDict, Union

from .plan import Goal, Service

# Of a tuning file, and of tune.json.
FORMAT_VERSION = 1
# A setting's name -> the value to try in place of the planner's. With none, it is the planner's own choice.
Settings = dict[str, Union[str, int, bool]]


class Candidate(TypedDict):
    """One set of settings, planned in full."""

    service: Service
    # Trial replica -> file name -> text. These hold secrets.
    files: dict[str, dict[str, str]]


class Experiment(TypedDict):
    # The conditions under which the result holds, as a tuning file stores them.
    when: dict[str, object]
    goal: Goal
    # Each axis lists alternatives that exclude each other.
    axes: list[list[Settings]]
    # By the key that _load/search.py gives their settings.
    candidates: dict[str, Candidate]


class TrialResult(TypedDict):
    settings: Settings
    # One for each load. Higher is better.
    scores: list[float]
    verdict: str


class TuningResult(TypedDict):
    changed: bool
    settings: Settings
    # The best score, as a multiple of that of the planner's own choice.
    gain: float
    trials: list[TrialResult]
    notes: list[str]
