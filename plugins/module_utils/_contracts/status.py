"""What the replicas of a host are doing now, as the module _status returns it. status.json is built from this."""

from __future__ import annotations

from typing import TypedDict

# Of status.json.
FORMAT_VERSION = 1
# A bucket's upper edge, as the metrics page spells it -> how many values fell into that bucket.
Histogram = dict[str, int]


class TeamUsage(TypedDict):
    """What one label of vllm_api_keys has asked of one served name. Either is empty where it was not known."""

    team: str
    model: str
    # Those that reached an engine, and the sum of their waits at the gateways.
    requests: int
    wait_seconds: float
    prompt_tokens: int
    answer_tokens: int
    refusals: int


class Traffic(TypedDict):
    """The engine's own figures. Counts run from its last start."""

    kv_used_share: float
    serving: int
    waiting: int
    preemptions: int
    prefix_hit_tokens: int
    prefix_query_tokens: int
    # Those tokens that came from the disk tier, the requests that they were for, and how long these waited in all.
    disk_hit_tokens: int
    disk_reloads: int
    disk_reload_seconds: float
    ended_by_length: int
    bad_requests: int
    prompt_tokens: Histogram
    answer_tokens: Histogram
    # The time between two tokens of an answer, and the requests in a step.
    token_seconds: Histogram
    mean_batch: float


class ReplicaStatus(Traffic):
    running: bool
    answers: bool
    # Why it is down, if it has failed.
    cause: str | None
    in_rotation: bool
    restarts: int
    memory_bytes: int
    # The paths of files that were edited or added by hand.
    edited: list[str]
    runs_other_settings: bool
    # None without a disk tier.
    disk_cache_running: bool | None


class GatewayFigures(TypedDict):
    queued: int
    most_at_once: int
    requests: int
    rejected: int


class CapacityAge(TypedDict):
    date: str
    # The parts of the capacity record's basis that have changed since.
    outdated_by: list[str]


class ServiceStatus(TypedDict):
    gateway: GatewayFigures
    capacity_record: CapacityAge | None
    replicas: dict[str, ReplicaStatus]


class HostStatus(TypedDict):
    gateway_running: bool
    gateway_problems: list[str]
    # Whether the current configuration is the last good one.
    proven: bool
    # Installed replicas that are in no configuration, such as those of an interrupted tuning run.
    strays: list[str]
    services: dict[str, ServiceStatus]
    usage: list[TeamUsage]
