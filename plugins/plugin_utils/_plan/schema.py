"""The plan: plain JSON, stored on hosts, and kept readable by every later release."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field

FORMAT_VERSION = 1
Source = Literal["variable", "extra", "tuning", "workload", "formula", "tier", "model", "rule"]


class Reason(BaseModel):
    source: Source
    text: str


class Warning(BaseModel):
    code: str
    text: str
    service: str | None = None


class Rank(BaseModel):
    numa_node: int
    cpus: list[int]
    weights_bytes: int
    runtime_bytes: int


class Instance(BaseModel):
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


class ServedModel(BaseModel):
    name: str
    source: Literal["hub", "folder"]
    revision: str | None


class FirstTurn(BaseModel):
    input_tokens: int
    output_tokens: int
    shared_prefix_tokens: int
    shared_prefixes: int


class Service(BaseModel):
    model: ServedModel
    served_names: list[str]
    api: Literal["chat", "completion", "embedding", "classify"]
    workload: str
    traffic: FirstTurn
    goal: Literal["throughput", "latency"]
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


class NodeUse(BaseModel):
    id: int
    cores: list[list[int]]
    memory_bytes: int
    weights_bytes: int
    kv_cache_bytes: int
    runtime_bytes: int
    os_bytes: int
    free_bytes: int


class Hardware(BaseModel):
    arch: str
    isa: str
    native_bf16: bool
    cpu_model: str | None
    physical_cores: int
    memory_bytes: int


class Plan(BaseModel):
    format_version: int = Field(FORMAT_VERSION, le=FORMAT_VERSION)
    tier: int | None
    memory_bytes: int
    host: Hardware
    nodes: list[NodeUse]
    services: dict[str, Service]
    warnings: list[Warning]
