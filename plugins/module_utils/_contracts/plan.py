"""A host's plan: plain JSON without secrets, stored on hosts, and kept readable by every later release."""

from __future__ import annotations

from typing import Literal, TypedDict

from .interface import Api, Interface
from .load import LatencyTargets
from .model import ModelName

FORMAT_VERSION = 1
Source = Literal["variable", "extra", "tuning", "workload", "formula", "tier", "model", "rule"]
Goal = Literal["throughput", "latency"]
WeightFormat = Literal["native", "float16", "int8", "int4"]
Speculation = Literal["off", "ngram", "draft"]
Basis = Literal["benchmark", "calibration", "catalogue", "guess"]


class Reason(TypedDict):
    source: Source
    text: str


class Warning(TypedDict):
    code: str
    text: str
    service: str | None


class Rank(TypedDict):
    numa_node: int
    cpus: list[int]
    weights_bytes: int
    runtime_bytes: int


class DiskCache(TypedDict):
    """A replica's server for the disk tier of its KV cache. The replica's memory includes the server's."""

    port: int
    folder: str
    disk_bytes: int
    tokens: int
    token_bytes: int
    memory_bytes: int
    memory_limit_bytes: int
    args: list[str]


class _InstanceExtras(TypedDict, total=False):
    # Only a replica on shared cores has one.
    cpu_weight: int
    disk_cache: DiskCache


class Instance(_InstanceExtras):
    """One replica."""

    name: str
    port: int
    cpus: list[int]
    allowed_cpus: list[int]
    front_end_cores: int
    numa_nodes: list[int]
    ranks: list[Rank]
    kv_cache_bytes: int
    kv_blocks: int
    max_requests: int
    memory_bytes: int
    memory_limit_bytes: int
    shared_memory_bytes: int
    longest_silence_seconds: int
    stop_timeout_seconds: int
    args: list[str]
    env: dict[str, str]
    secret_env: list[str]


class FirstTurn(TypedDict):
    input_tokens: int
    output_tokens: int
    shared_prefix_tokens: int
    shared_prefixes: int


class Level(TypedDict):
    """The predicted medians with this many requests at once on the whole host."""

    requests: int
    # Of answers; or of prompts, where nothing is generated.
    tokens_per_second: float
    first_token_ms: float
    per_token_ms: float
    request_ms: float


class _Turns(TypedDict, total=False):
    """A lone conversation's waits for a first token, where the workload has several turns."""

    # With nothing in the cache, and halfway through the conversation.
    first_turn_ms: float
    later_turn_ms: float


class Speed(_Turns):
    basis: Basis
    # A factor: 1.3 means from x / 1.3 to 1.3 x.
    uncertainty: float
    # The basis in words.
    origin: str
    levels: list[Level]
    # How many typical prompts an engine reads in one step.
    prompts_in_a_step: float


class DiskForecast(TypedDict):
    """What the disk tier is expected to do for the workload, on the whole host."""

    # For the prompt of one typical request.
    reload_ms: float
    recompute_ms: float
    # Of the workload's shared prefixes, from 0 to 1. None where it has none.
    prefixes_in_memory: float | None
    prefixes_on_disk: float | None
    written_bytes_per_day: int
    text: str


class _Forecast(TypedDict, total=False):
    """Only a service that has just been planned has these. Hosts do not store them."""

    speed: Speed
    latency_targets: LatencyTargets
    # The demand on the whole fleet.
    requests_per_minute: float
    disk_cache: DiskForecast


class _Shared(TypedDict, total=False):
    # The percentage of its names' conversations that it takes from the services that have no share.
    traffic_share: int


class Service(_Forecast, _Shared):
    model: ModelName
    served_names: list[str]
    api: Api
    engine: str
    interface: Interface
    weight_format: WeightFormat
    speculation: Speculation
    draft: ModelName | None
    # By their served names, which are also the last of ``served_names``.
    adapters: dict[str, ModelName]
    # Whether requests may carry images or recordings.
    takes_media: bool
    # Python packages that it needs beside the engine.
    packages: list[str]
    # The engine's names for what finds tool calls and thinking in the model's text. None where nothing does.
    tool_parser: str | None
    reasoning_parser: str | None
    workload: str
    traffic: FirstTurn
    goal: Goal
    dtype: str
    kv_cache_dtype: str
    max_model_len: int
    block_size: int
    prefix_caching: bool
    enforce_eager: bool
    tensor_parallel_size: int
    request_tokens: int
    block_waste_tokens: int
    longest_request_blocks: int
    kv_capacity_requests: int | None
    kv_exact: bool
    reasons: dict[str, Reason]
    instances: list[Instance]


class NodeUse(TypedDict):
    id: int
    cores: list[list[int]]
    memory_bytes: int
    weights_bytes: int
    kv_cache_bytes: int
    runtime_bytes: int
    os_bytes: int
    # What is left to other software. The cores are among the node's.
    reserved_bytes: int
    reserved_cores: list[list[int]]
    free_bytes: int


class Hardware(TypedDict):
    arch: str
    isa: str
    native_bf16: bool
    cpu_model: str | None
    physical_cores: int
    memory_bytes: int


class _Priced(TypedDict, total=False):
    # For an hour. Hosts do not store it.
    host_price: float


class Plan(_Priced):
    format_version: int
    tier: int | None
    memory_bytes: int
    host: Hardware
    nodes: list[NodeUse]
    services: dict[str, Service]
    warnings: list[Warning]
