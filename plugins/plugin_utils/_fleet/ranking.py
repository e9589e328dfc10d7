"""Ranks models for one host, each with the settings under which it serves the most requests within the targets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...module_utils._contracts.plan import Service
from ...module_utils._contracts.raw import RawJson
from ...module_utils._contracts.reports import Candidate, CandidateFit
from .._base.refusal import Change, Refusal
from .._base.validation import validated
from .._engines.registry import ENGINES, find_engine
from .._plan.planner import plan_host
from .._plan.speed.remedies import WORTHWHILE, variants
from .._settings.service import DEFAULT_ENGINE, DEFAULT_SERVICE, Request
from .._settings.workloads import AGENT, Catalogue
from .arrivals import random_arrivals, waits_for
from .demand import most_per_minute, supply_of

# The refusals of an engine for a model that is simply another's.
NOT_ITS_KIND = ("unsupported_model", "unsupported_cpu")


def best_fit(options: RawJson, catalogue: Catalogue) -> Candidate:
    """``options`` are the planner's, for one service. What the operator has set in them is not varied."""
    best: tuple[tuple[float, float], Change, Service] | None = None
    refusals, name = [], options["model"]["name"]
    for change in _changes(validated(Request, options)):
        try:
            service = plan_host(find_engine, options | change, catalogue, advise=False)["services"][DEFAULT_SERVICE]
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        if "speed" not in service:
            return {"model": name, "refusal": "The speed of a model that transcribes is not predicted."}
        merit = most_per_minute(supply_of(service)), 1 / service["speed"]["levels"][0]["request_ms"]
        # Later settings are further from the defaults, and some change answers, so they must clearly gain.
        if best is None or (WORTHWHILE * merit[0], WORTHWHILE * merit[1]) > best[0]:
            best = merit, change, service
    if best is None:
        return {"model": name, "refusal": min(refusals, key=lambda one: one.code in NOT_ITS_KIND).text}
    return {"model": name, "fit": _fit(best[2], best[1], best[0][0])}


def ranked(candidates: Iterable[Candidate]) -> list[Candidate]:
    def merit(candidate: Candidate) -> tuple[bool, float, float]:
        fit = candidate.get("fit")
        return (is_suitable(candidate), fit["requests_per_minute"], 1 / fit["request_ms"]) if fit else (False, 0, 0)

    return sorted(candidates, key=merit, reverse=True)


def is_suitable(candidate: Candidate) -> bool:
    fit = candidate.get("fit")
    return bool(fit and fit["requests_per_minute"] and (fit["calls_tools"] or fit["workload"] != AGENT))


def _changes(request: Request) -> Iterator[Change]:
    # Extra arguments are written for one engine.
    is_free = request.engine == DEFAULT_ENGINE and not request.extra_args
    chosen = {"weight_format": request.weight_format, "dtype": request.dtype, "goal": request.goal == "latency"}
    for engine in ENGINES.values() if is_free else [find_engine(request.engine)]:
        free = [{key: one[key] for key in one if not chosen[key]} for one in variants(engine, request.host)]
        # Those that differed only in what the operator has chosen are now alike.
        for change in {repr(one): one for one in free}.values():
            yield change | ({"engine": engine.name} if engine.name != DEFAULT_ENGINE else {})


def _fit(service: Service, change: Change, per_minute: float) -> CandidateFit:
    alone, instances = service["speed"]["levels"][0], service["instances"]
    return {
        "variables": {f"vllm_{key}": str(value) for key, value in change.items() if value not in (None, "auto")},
        "engine": service["engine"],
        "dtype": service["dtype"],
        "weight_format": service["weight_format"],
        "replicas": len(instances),
        "cores": len(instances[0]["cpus"]),
        "memory_bytes": sum(instance["memory_bytes"] for instance in instances),
        "workload": service["workload"],
        "first_token_ms": alone["first_token_ms"],
        "per_token_ms": alone["per_token_ms"],
        "request_ms": alone["request_ms"],
        "requests_per_minute": round(per_minute, 3),
        "first_token_p95_ms": round(waits_for(service, random_arrivals(per_minute)).p95_ms) if per_minute else None,
        "calls_tools": bool(service["tool_parser"]),
        "uncertainty": service["speed"]["uncertainty"],
    }
