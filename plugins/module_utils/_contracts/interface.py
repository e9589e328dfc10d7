"""How to talk to a running engine. Code on hosts knows no engine, and learns all of this from the plan."""

from __future__ import annotations

from typing import Literal, TypedDict

Api = Literal["chat", "completion", "embedding", "classify"]


class Request(TypedDict):
    path: str
    # Less the model's name.
    body: dict[str, object]


class MetricNames(TypedDict):
    """What each figure is called on the engine's metrics page. A histogram is named without its _bucket."""

    prompt_tokens: str
    generated_tokens: str
    running: str
    waiting: str
    kv_used_share: str
    preemptions: str
    prefix_hit_tokens: str
    prefix_query_tokens: str
    first_token_seconds: str
    per_token_seconds: str
    prompt_lengths: str
    answer_lengths: str


class Interface(TypedDict):
    health_path: str
    metrics_path: str
    # The paths that a gateway lets clients POST to.
    routes: list[str]
    # A real request, whose answer proves the engine.
    proof: Request
    metrics: MetricNames
