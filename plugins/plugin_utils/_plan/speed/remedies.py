"""Why even a lone request misses a latency target, and what would help."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import cast

from ....module_utils._contracts.plan import Service
from ..._base.refusal import Change
from ..._base.units import format_time
from ..._settings.host import Host
from ..engine import Engine
from ..resolved_settings import ResolvedSettings
from .predictor import Predictor

WHAT = {"first_token_ms": "to its first token", "per_token_ms": "for each token", "request_ms": "in all"}
# A change that gains less is not worth naming.
WORTHWHILE = 0.85
# The service as it would be with a change; None if that is refused.
Replan = Callable[[Change], Service | None]


def out_of_reach(
    name: str,
    limit: float,
    now: Predictor,
    engine: Engine,
    service: Service,
    resolved: ResolvedSettings,
    replan: Replan,
) -> str:
    alone = now.level(1)
    time = cast(Mapping[str, float], alone)[name]
    by_prompt = name == "first_token_ms" or (name == "request_ms" and alone["first_token_ms"] > time / 2)
    binds = "the arithmetic of the prompt" if by_prompt else "memory bandwidth"
    helps = [
        *_other_settings(name, time, engine, service, resolved, replan),
        *_other_ways(now, resolved, limit / time, by_prompt),
    ]
    return (
        f"A lone request would take about {format_time(time)} {WHAT[name]}, and the target is {format_time(limit)}. "
        f"More hosts cannot help, because {binds} binds. These would: {'; '.join(helps)}."
    )


def variants(engine: Engine, host: Host) -> list[Change]:
    """The settings that decide a service's speed. The defaults come first, and those that change answers last."""
    layouts: list[Change] = [{}, {"goal": "latency"}] if len(host.numa_nodes or ()) > 1 else [{}]
    return [numbers | layout for numbers in engine.number_formats for layout in layouts]


def _other_settings(
    name: str, time: float, engine: Engine, service: Service, resolved: ResolvedSettings, replan: Replan
) -> Iterator[str]:
    """Each that gains on all before it."""

    def predicted(one: Service) -> float:
        """From the catalogue, since only the present settings may have been measured."""
        alone = Predictor(engine, one, resolved.model, resolved.host.unmeasured()).level(1)
        return cast(Mapping[str, float], alone)[name]

    best = now = predicted(service)
    for change in variants(engine, resolved.host):
        if (other := replan(change)) and (after := predicted(other)) < WORTHWHILE * best:
            best, given = after, vars(resolved.settings)
            new = {key: value or "auto" for key, value in change.items() if (value or "auto") != (given[key] or "auto")}
            words = " and ".join(f"vllm_{key}: {value}" for key, value in new.items()) or "no tuning result"
            yield f"{words}, for about {format_time(time * after / now)}"


def _other_ways(now: Predictor, resolved: ResolvedSettings, share: float, by_prompt: bool) -> Iterator[str]:
    yield f"a model of about {resolved.model.parameters * share / 1e9:.2g}B parameters or fewer"
    if not by_prompt:
        yield f"a CPU whose cores read memory {1 / share:.1f} times as fast"
        return
    yield f"a shared prefix or shorter prompts, so that at most {int(now.prompt.new_tokens * share)} tokens are new"
    example = "" if resolved.host.isa == "amx" else ", or one with AMX"
    yield f"a CPU with {1 / share:.1f} times the cores in one NUMA node{example}"
