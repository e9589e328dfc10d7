"""plan.json, and the summary of it that a run publishes to AWX."""

from __future__ import annotations

from typing import TypedDict

from .host import HostFacts
from .model import ModelName
from .plan import Plan
from .record import States
from .survey import Failure


class Socket(TypedDict):
    address: str
    port: int


class NamedSocket(Socket):
    # gateway, metrics, or a replica's name.
    name: str


class PublicHostPlan(TypedDict, total=False):
    """The part of a HostPlan that later releases keep. A key without a value is left out."""

    facts: HostFacts
    plan: Plan
    change: str
    instance_changes: dict[str, str]
    states: States
    notes: list[str]
    refusal: Failure
    problem: str
    ports: list[NamedSocket]


class PlanFile(TypedDict):
    format_version: int
    fleet_gateways: dict[str, Socket]
    hosts: dict[str, PublicHostPlan]


class ServiceHeadline(TypedDict):
    model: ModelName
    dtype: str
    max_model_len: int
    tensor_parallel_size: int
    # These two are for all of its replicas together.
    max_requests: int
    memory_bytes: int
    replicas: int
    kv_cache_bytes: int


class PlanSummary(TypedDict):
    format_version: int
    # An outcome, such as restart or refused -> how many hosts have it.
    counts: dict[str, int]
    # Host -> its outcome.
    hosts: dict[str, str]
    services: dict[str, dict[str, ServiceHeadline]]
    refusals: dict[str, str]
