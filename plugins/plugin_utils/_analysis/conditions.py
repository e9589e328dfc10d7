"""The conditions without which a figure cannot be compared with another."""

from __future__ import annotations

from ...module_utils._contracts.load import MeasuredLoad
from ...module_utils._contracts.plan import Speed
from ...module_utils._contracts.record import Record
from ...module_utils._contracts.reports import BenchmarkedService, ReportedLoad, ServiceDescription
from .._base.units import DTYPE_BYTES, format_size, format_time
from .._engines.registry import engine_of


def describe_service(record: Record, name: str) -> ServiceDescription:
    plan = record["plan"]
    service, host = plan["services"][name], plan["host"]
    fp8 = service["kv_cache_dtype"] != "auto"
    # The model's metadata counts two bytes for each value in the cache, and the service may use one or four.
    token_bytes = record["models"][name]["kv_bytes_per_token"] * (1 if fp8 else DTYPE_BYTES[service["dtype"]]) // 2
    ranks = sum(len(instance["ranks"]) for instance in service["instances"])
    cache = service["instances"][0]["kv_cache_bytes"]
    disk = sum(instance["disk_cache"]["disk_bytes"] for instance in service["instances"] if "disk_cache" in instance)
    tier = f"disk, {format_size(disk)}" if disk else "no other tier"
    return {
        "engine": engine_of(service).title,
        "model": service["model"],
        "dtype": service["dtype"],
        "weight_format": service["weight_format"],
        "speculation": service["speculation"],
        "kv_bytes_per_token": token_bytes,
        "kv_precision": service["kv_cache_dtype"] if fp8 else service["dtype"],
        "cache_location": f"RAM, {ranks} x {format_size(cache)}; {tier}" if cache else "none: an encoder",
        "hardware": f"{host['cpu_model'] or host['arch']}, {host['isa']}{' with bf16' if host['native_bf16'] else ''}, "
        f"{host['physical_cores']} cores, {format_size(host['memory_bytes'])}",
        "vllm_version": record["uses"][name]["version"],
        "planned_memory_bytes": sum(instance["memory_bytes"] for instance in service["instances"]),
    }


def benchmarked_service(about: ServiceDescription, loads: list[MeasuredLoad], predicted: Speed) -> BenchmarkedService:
    reported: list[ReportedLoad] = [{**load, "conditions": load_conditions(about, load)} for load in loads]
    return {**about, "loads": reported, "predicted": predicted}


def load_conditions(service: ServiceDescription, load: MeasuredLoad) -> dict[str, str]:
    shared = f"{load['shared_prefix_tokens']} of {load['input_tokens']} prompt tokens shared"
    evicted = f"at least {load['least_evicted_blocks']} blocks" if load["least_evicted_blocks"] else "none forced"
    return {
        "model": f"{service['model']['name']}, {service['kv_bytes_per_token']} KV bytes a token",
        "prefix_overlap": f"{shared}; {load['prefix_hit_share']:.0%} hit{_disk_hits(load)}",
        "kv_precision": service["kv_precision"],
        "concurrency": f"{load['concurrency']} at once; warm replica, cold prefix cache",
        "cache_location": service["cache_location"],
        "evictions_and_preemptions": f"evictions: {evicted}; preemptions: {load['preemptions']}",
    }


def _disk_hits(load: MeasuredLoad) -> str:
    if (share := load["disk_hit_share"]) is None:
        return ""
    reload = f", in {format_time(time)} for each reload" if (time := load["disk_reload_ms"]) else ""
    return f" in memory; {share:.0%} on disk{reload}"
