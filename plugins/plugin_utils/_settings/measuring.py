"""What an operator may ask of benchmark and tune."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from ...module_utils._contracts.load import LatencyTargets
from .._base.validation import Count, Input

Milliseconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _levels(value: object) -> object:
    """On a command line, a list is easier to write as 1,4,16."""
    return value if isinstance(value, list) else str(value).strip("[]").split(",")


class Targets(Input):
    first_token_ms: Milliseconds | None = None
    per_token_ms: Milliseconds | None = None
    request_ms: Milliseconds | None = None


class Measuring(Input):
    latency_targets: Targets = Targets()
    benchmark_mode: Literal["load", "capacity"] = "load"
    benchmark_concurrency: Annotated[list[Annotated[Count, Field(le=4096)]], BeforeValidator(_levels)] = []
    tune_minutes: Count = 60
    tune_fp8_cache: bool = False

    @property
    def targets(self) -> LatencyTargets:
        return self.latency_targets.model_dump(exclude_none=True)
