"""What is measured on a host: a benchmark's loads, its capacity record, and what its replicas are doing now."""

from __future__ import annotations

from typing import TypedDict

# Of status.json, of benchmark.json, and of a capacity record.
STATUS_FORMAT_VERSION = 1
BENCHMARK_FORMAT_VERSION = 1
CAPACITY_FORMAT_VERSION = 1
# Of refusals.json, and of the engines' logs, where each line but the first is a TeamUsage without its refusals.
USAGE_FORMAT_VERSION = 1
# first_token_ms, per_token_ms or request_ms -> the most that a good request may take.
LatencyTargets = dict[str, float]
# A bucket's upper edge, as the metrics page spells it -> how many values fell into that bucket.
Histogram = dict[str, int]


class _GenerationReport(TypedDict, total=False):
    """A model that generates nothing has none of these."""

    output_throughput: float
    # For each request: the seconds to its first token, and the tokens in its answer.
    ttfts: list[float]
    output_lens: list[int]


class GeneratorReport(_GenerationReport):
    """What a load generator writes after one load. Times are in seconds, and rates are for one second."""

    duration: float
    completed: int
    request_throughput: float
    total_token_throughput: float
    # For each request. The error of one that succeeded is empty.
    errors: list[str]
    latencies: list[float]


class Percentiles(TypedDict):
    p50: float
    p95: float


class ClientFigures(TypedDict):
    requests: int
    completed: int
    failed: int
    first_error: str | None
    seconds: float
    requests_per_second: float
    tokens_per_second: float
    # A good request is one that met every latency target.
    good_share: float
    good_requests_per_second: float | None
    first_token_ms: Percentiles | None
    per_token_ms: Percentiles | None
    request_ms: Percentiles | None


class MeasuredLoad(ClientFigures):
    """One load: what was sent, what its clients saw, and what the engines did meanwhile."""

    concurrency: int
    input_tokens: int
    output_tokens: int
    shared_prefix_tokens: int
    shared_prefixes: int
    prefix_hit_share: float
    # Of the prompts' tokens; None without a disk tier. prefix_hit_share counts those found in memory alone.
    disk_hit_share: float | None
    # The mean of the requests that reloaded anything.
    disk_reload_ms: float | None
    preemptions: int
    least_evicted_blocks: int
    peak_memory_bytes: int
    # Those of other clients, which disturb the figures.
    other_requests: int


class BenchmarkResult(TypedDict):
    loads: list[MeasuredLoad]


class OversizeReply(TypedDict):
    # In words, such as "A prompt of 513 tokens".
    request: str
    status: int
    body: str


class CapacityRecord(TypedDict):
    """How one replica behaved at its limits and past them."""

    format_version: int
    date: str
    config: str | None
    # What the record holds for: a part's name in words -> its value then.
    basis: dict[str, object]
    idle_memory_bytes: int
    # Ever longer prompts, and ever more requests at once.
    prompts: list[MeasuredLoad]
    concurrency: list[MeasuredLoad]
    largest_prompt: int | None
    oversize: list[OversizeReply]
    # Whether the engine came through without a restart.
    survived: bool


class CapacityResult(TypedDict):
    changed: bool
    capacity: CapacityRecord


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


class RefusalsFile(TypedDict):
    """refusals.json, in which the watchdog keeps the counts of the host's gateway. Each map is by a metric's series."""

    format_version: int
    # The first line of the page of the HAProxy worker that was last asked, and what that had counted.
    worker: str
    latest: dict[str, int]
    # The sum of all workers before it.
    earlier: dict[str, int]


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


class Side(TypedDict):
    """What the two sides of a traffic share are compared by."""

    # As gateways route them.
    names: list[str]
    traffic_share: int | None
    # Those that an engine failed, since the gateway's last change.
    failed: int
    # Since each replica's start: waits at gateways, waits for a first token, and times between tokens.
    seconds: dict[str, float]
    counts: dict[str, int]


class ServiceStatus(TypedDict):
    side: Side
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
    harmful_requests: int
    # The journals that the watchdog has saved in the last day.
    incidents: list[str]
