"""What a tuning file holds: the settings that tune chose, and the conditions under which each was measured."""

from __future__ import annotations

from pydantic import Field

from ...module_utils._contracts.plan import Goal
from .._base.validation import Input
from .service import Tuned

FORMAT_VERSION = 1


class Conditions(Input):
    cpu: str
    cores: int
    numa_nodes: int
    model: str
    workload: str
    requests: int
    goal: Goal
    vllm_version: str


class Result(Input):
    when: Conditions
    settings: Tuned = Tuned()
    gain: float | None = None


class TuningFile(Input):
    format_version: int = Field(ge=1, le=FORMAT_VERSION)
    results: list[Result] = []
