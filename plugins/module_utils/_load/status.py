"""What each replica of a host is doing now. Reads only."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base import paths
from .._base.diagnosis import diagnose
from .._service import configs, instances
from .._service.proof import Endpoint
from .._service.usage import memory_bytes
from .._system import systemd
from .._system.haproxy import Haproxy, backend_name
from .capacity import basis, read_capacity
from .metrics import Metrics


def read_status() -> dict[str, Any]:
    config = configs.linked(configs.CURRENT)
    record = configs.record_of(config)
    if not (config and record):
        return {"services": {}}
    rows = Haproxy(paths.HOST_GATEWAY).rows()
    return {
        "gateway_running": bool(rows),
        "proven": config == configs.linked(configs.LAST_GOOD),
        "strays": [name for name in instances.installed_instances() if name not in record["fingerprints"]],
        "services": {name: _service(config, record, name, rows) for name in record["plan"]["services"]},
    }


def _service(config: str, record: Mapping[str, Any], name: str, rows: list[dict[str, str]]) -> dict[str, Any]:
    own = {row["svname"]: row for row in rows if row["pxname"] == backend_name(name)}
    backend = {key: int(own.get("BACKEND", {}).get(key) or 0) for key in ("qcur", "smax", "stot", "dreq")}
    capacity = read_capacity(name)
    return {
        "gateway": {
            "queued": backend["qcur"],
            "most_at_once": backend["smax"],
            "requests": backend["stot"],
            "rejected": backend["dreq"],
        },
        "capacity_record": capacity
        and {
            "date": capacity["date"],
            "outdated_by": [
                part for part, value in basis(record, name).items() if capacity["basis"].get(part) != value
            ],
        },
        "replicas": {
            instance["name"]: _replica(config, record, instance, own.get(instance["name"], {}).get("status"))
            for instance in record["plan"]["services"][name]["instances"]
        },
    }


def _replica(
    config: str, record: Mapping[str, Any], instance: Mapping[str, Any], rotation: str | None
) -> dict[str, Any]:
    name, unit = instance["name"], paths.engine_unit(instance["name"])
    state, running = systemd.show(unit), instances.running_fingerprint(name)
    answers = bool(running) and Endpoint.local(instance["port"]).request("/health")[0] == 200
    failed = not running and (state["ActiveState"] == "failed" or state["SubState"].startswith("auto-restart"))
    return {
        "running": bool(running),
        "answers": answers,
        "cause": diagnose(systemd.journal(unit))[1] if failed else None,
        "in_rotation": (rotation or "").startswith("UP"),
        "restarts": int(state["NRestarts"] or 0),
        "memory_bytes": memory_bytes(unit),
        "edited": [*instances.edited_files(config, name), *systemd.own_drop_ins(unit)],
        "runs_other_settings": running not in (None, record["fingerprints"][name]),
        **_traffic(Metrics.of(instance["port"]) if answers else Metrics("")),
    }


def _traffic(metrics: Metrics) -> dict[str, Any]:
    return {
        "kv_used_share": round(metrics.total("vllm:kv_cache_usage_perc"), 3),
        "serving": int(metrics.total("vllm:num_requests_running")),
        "waiting": int(metrics.total("vllm:num_requests_waiting")),
        "preemptions": int(metrics.total("vllm:num_preemptions_total")),
        "prefix_hit_tokens": int(metrics.total("vllm:prefix_cache_hits_total")),
        "prefix_query_tokens": int(metrics.total("vllm:prefix_cache_queries_total")),
        "ended_by_length": int(metrics.total("vllm:request_success_total", finished_reason="length")),
        "bad_requests": int(metrics.total("http_requests_total", status="4xx", method="POST")),
        "prompt_tokens": metrics.buckets("vllm:request_prompt_tokens"),
        "answer_tokens": metrics.buckets("vllm:request_generation_tokens"),
    }
