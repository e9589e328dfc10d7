"""What an operator may ask of benchmark and tune."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from .._base.refusal import Refusal
from .._base.validation import Count, Input

Milliseconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _levels(value: Any) -> Any:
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
    def targets(self) -> dict[str, float]:
        return self.latency_targets.model_dump(exclude_none=True)


def measurable_services(survey: Mapping[str, Any], *states: str) -> list[str]:
    services = survey["record"]["plan"]["services"] if survey["record"] else {}
    names = [
        name
        for name, service in services.items()
        if survey["states"].get(name, "present") in states and service["api"] != "classify"
    ]
    if not names:
        text = f"No text or embedding service is {' or '.join(states)} here. Deploy one, or leave it out with --limit."
        raise Refusal("nothing_to_measure", text)
    return names
