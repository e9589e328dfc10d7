"""Which of a host's services benchmark and tune can put under load, and what that takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ...module_utils._contracts.plan import Level, Service
from ...module_utils._contracts.record import Record, State
from ...module_utils._contracts.survey import Survey
from ...module_utils._load.generator import Load
from ...module_utils._load.meter import planned_requests
from ...module_utils._system.haproxy import route_names
from .._base.refusal import Refusal

# For the load generator to start, and the engine to warm up.
STARTING_SECONDS = 30.0


def measurable_services(survey: Survey, *states: State) -> tuple[Record, list[str]]:
    """What is deployed, and the names of its services that are in one of those states and can be measured."""
    record = survey["record"]
    services = record["plan"]["services"] if record else {}
    names = [
        name
        for name, service in services.items()
        if survey["states"].get(name, "present") in states and service["interface"]["load_generator"]
    ]
    if not (record and names):
        text = f"No text or embedding service is {' or '.join(states)} here. Deploy one, or leave it out with --limit."
        raise Refusal("nothing_to_measure", text)
    return record, names


def refuse_divided(record: Record, services: list[str]) -> None:
    """A load goes by a service's first name, so with a traffic share it would measure both sides as one."""
    planned = record["plan"]["services"]
    for name in services:
        first = planned[name]["served_names"][0]
        if len(sides := [other for other in planned if first in planned[other]["served_names"]]) > 1:
            text = f"The gateway divides {first} between {' and '.join(sides)}, so a load would measure both."
            raise Refusal("traffic_share", f"{text} Compare them with status, or set vllm_benchmark_mode: capacity.")


def served_now(record: Record, survey: Survey, services: Iterable[str]) -> list[str]:
    """The names of those of them that take clients' requests."""
    present = (name for name in services if survey["states"].get(name, "present") == "present")
    return [served for name in present for served in route_names(record["plan"]["services"][name])]


def expected_seconds(loads: Iterable[Load], service: Service, level: Callable[[int], Level]) -> float:
    """Roughly, from the predicted speed of the planned workload with that many requests at once."""
    seconds = STARTING_SECONDS
    for load in loads:
        at_once = min(load.concurrency, planned_requests(service))
        alone, together = level(1), level(at_once)
        reading = load.requests * alone["first_token_ms"] * load.input_tokens / service["traffic"]["input_tokens"]
        seconds += (reading + load.requests / at_once * load.output_tokens * together["per_token_ms"]) / 1000
    return seconds
