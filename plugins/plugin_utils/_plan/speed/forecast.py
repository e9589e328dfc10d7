"""Adds its speed to a planned service, and holds its gateway's limit to the latency targets."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from typing import cast

from ....module_utils._contracts.load import LatencyTargets
from ....module_utils._contracts.plan import Level, Plan, Reason, Service
from ..engine import Engine
from ..resolved_settings import ResolvedSettings
from .disk_tier import add_disk_forecast
from .predictor import Predictor
from .remedies import Replan, out_of_reach

FORECAST_KEYS = ("speed", "latency_targets", "requests_per_minute", "disk_cache")
FORECAST_WARNINGS = ("target_out_of_reach", "over_latency_targets", "limited_by_latency_targets", "disk_cache_slower")


def add_forecast(engine: Engine, service: Service, resolved: ResolvedSettings, version: str, replan: Replan) -> None:
    predictor = Predictor(engine, service, resolved.model, resolved.host, version)
    targets, most = resolved.settings.latency_targets.as_dict(), _requests(service)
    if not predictor.prompt.answer_tokens:
        targets = {name: limit for name, limit in targets.items() if name == "request_ms"}
    if targets:
        service["latency_targets"] = targets
        _hold_to(targets, predictor, engine, service, resolved, replan)
    if resolved.settings.demand.per_minute:
        service["requests_per_minute"] = resolved.settings.demand.per_minute
    service["speed"] = predictor.speed([*(1 << power for power in range(most.bit_length())), _requests(service), most])
    if predictor.prompt.answer_tokens and resolved.traffic.definition.turns > 1:
        _add_turns(engine, service, resolved)
    if "disk_cache" in service["instances"][0]:
        add_disk_forecast(service, predictor, resolved)


def missed(level: Level, targets: LatencyTargets) -> list[str]:
    times = cast(Mapping[str, float], level)
    return [name for name, limit in targets.items() if times[name] > limit]


def without_forecast(plan: Plan) -> Plan:
    """What a host stores. A new measurement or a new demand must not make a deploy change anything by itself."""
    services = {
        name: {key: value for key, value in service.items() if key not in FORECAST_KEYS}
        for name, service in plan["services"].items()
    }
    warnings = [warning for warning in plan["warnings"] if warning["code"] not in FORECAST_WARNINGS]
    kept = {key: value for key, value in plan.items() if key != "host_price"}
    return cast(Plan, kept | {"services": services, "warnings": warnings})


def _add_turns(engine: Engine, service: Service, resolved: ResolvedSettings) -> None:
    first, traffic = service["traffic"], resolved.traffic

    def wait(tokens: int, cached: int) -> float:
        turn: Service = service | {"traffic": first | {"input_tokens": tokens, "shared_prefix_tokens": cached}}
        return Predictor(engine, turn, resolved.model, resolved.host).level(1)["first_token_ms"]

    new = first["input_tokens"] - first["shared_prefix_tokens"]
    history = first["shared_prefix_tokens"] + traffic.definition.turns // 2 * (new + first["output_tokens"])
    history = max(0, min(history, service["max_model_len"] - first["output_tokens"] - new))
    service["speed"]["first_turn_ms"] = wait(first["input_tokens"], 0)
    service["speed"]["later_turn_ms"] = wait(history + new, history)


def _requests(service: Service) -> int:
    return sum(instance["max_requests"] for instance in service["instances"])


def _hold_to(
    targets: LatencyTargets,
    predictor: Predictor,
    engine: Engine,
    service: Service,
    resolved: ResolvedSettings,
    replan: Replan,
) -> None:
    """The engine keeps its own limit, so that another target or a new measurement restarts nothing."""
    most, instances = _requests(service), service["instances"]
    within = bisect_left(range(1, most + 1), True, key=lambda count: bool(missed(predictor.level(count), targets)))
    if not within:
        name = missed(predictor.level(1), targets)[0]
        text = out_of_reach(name, targets[name], predictor, engine, service, resolved, replan)
        resolved.warn("target_out_of_reach", text)
    if within == most or resolved.sources.get("max_num_seqs") == "tuning":
        return
    if resolved.settings.concurrency or resolved.is_exact("max_num_seqs"):
        asked = "vllm_concurrency" if resolved.settings.concurrency else resolved.origin("max_num_seqs")
        text = f"{asked} lets in {most} requests at once, but only {within} are predicted to meet vllm_latency_targets."
        if within:
            resolved.warn("over_latency_targets", f"{text} Remove it, and the gateway lets in that many.")
        return
    # Where a target is out of reach, one request for each replica comes nearest to it.
    for instance in instances:
        instance["max_requests"] = min(instance["max_requests"], max(1, within // len(instances)))
    if _requests(service) < most:
        text = f"For vllm_latency_targets, the gateway lets in {_requests(service)} request(s) at once, and not {most}."
        service["reasons"]["max_requests"] = Reason(source="variable", text=text)
        resolved.warn("limited_by_latency_targets", f"{text} Set vllm_concurrency to choose the number yourself.")
