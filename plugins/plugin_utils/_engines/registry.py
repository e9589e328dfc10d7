"""The engines that the collection can deploy."""

from __future__ import annotations

from ...module_utils._contracts.plan import Service
from .._base.refusal import Refusal, did_you_mean
from .._plan.engine import Engine
from .vllm.engine import Vllm

ENGINES: dict[str, Engine] = {engine.name: engine for engine in (Vllm(),)}
DEFAULT_ENGINE = Vllm.name


def find_engine(name: str = DEFAULT_ENGINE) -> Engine:
    if name not in ENGINES:
        raise Refusal("invalid_setting", f"There is no engine named {name!r:.60}. {did_you_mean(name, ENGINES)}")
    return ENGINES[name]


def engine_of(service: Service) -> Engine:
    """A plan that release 0.1.0 stored names no engine, and means vLLM."""
    return find_engine(service.get("engine", Vllm.name))
