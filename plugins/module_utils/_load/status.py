"""What each replica of a host is doing now. Reads only."""

from __future__ import annotations

import time

from .._base import paths
from .._base.diagnosis import diagnose
from .._base.errors import OperatorError
from .._contracts.interface import Interface
from .._contracts.load import CapacityAge, HostStatus, ReplicaStatus, ServiceStatus, Side, Traffic
from .._contracts.plan import Instance, Service
from .._contracts.record import Record
from .._gateway.serving import stopped_units
from .._service import configs, instances
from .._service.usage import memory_bytes
from .._system import systemd
from .._system.endpoint import Endpoint
from .._system.haproxy import Haproxy, Row, backend_name, route_names
from .._system.metrics import Metrics
from .._system.team_usage import REQUESTS, WAIT, added_up, harmful_requests, refusals_so_far, stored_usage, usage_in
from .capacity import basis, read_capacity

DAY = 86400


def read_status() -> HostStatus:
    config = configs.linked(configs.CURRENT)
    record = configs.record_of(config)
    if not (config and record):
        raise OperatorError("Its services were removed while their status was read. Run status again.")
    gateway = Haproxy(paths.HOST_GATEWAY)
    rows, refused = gateway.rows(), gateway.refusals()
    pages = {
        instance["name"]: Metrics.of(Endpoint.local(instance["port"]), service["interface"])
        for service in record["plan"]["services"].values()
        for instance in service["instances"]
    }
    # An engine that an earlier release installed counts only in its memory.
    unstored = [page for name, page in pages.items() if not _stores_usage(config, name)]
    return {
        "gateway_running": bool(rows),
        "gateway_problems": stopped_units(paths.HOST_GATEWAY) if rows else [],
        "proven": config == configs.linked(configs.LAST_GOOD),
        "strays": [name for name in instances.installed_instances() if name not in record["fingerprints"]],
        "services": {name: _service(config, record, name, rows, pages) for name in record["plan"]["services"]},
        "usage": added_up(
            [*stored_usage(), *(row for page in unstored for row in usage_in(page)), *refusals_so_far(refused)]
        ),
        "harmful_requests": harmful_requests(Metrics(refused)),
        "incidents": [str(log) for log in paths.own_children(paths.LOGS) if time.time() - log.stat().st_mtime < DAY],
    }


def _stores_usage(config: str, replica: str) -> bool:
    return any("CPUSERVE_USAGE_DIR=" in text for text in configs.files_of(config, replica).values())


def _service(config: str, record: Record, name: str, rows: list[Row], pages: dict[str, Metrics]) -> ServiceStatus:
    """``rows`` are HAProxy's statistics, with its names for the columns."""
    service = record["plan"]["services"][name]
    interface = service["interface"]
    own = {row["svname"]: row for row in rows if row["pxname"] == backend_name(name)}
    backend = {key: int(own.get("BACKEND", {}).get(key) or 0) for key in ("qcur", "smax", "stot", "dreq")}
    return {
        "gateway": {
            "queued": backend["qcur"],
            "most_at_once": backend["smax"],
            "requests": backend["stot"],
            "rejected": backend["dreq"],
        },
        "side": _side(service, pages),
        "capacity_record": _capacity_age(record, name),
        "replicas": {
            instance["name"]: _replica(
                config, record, instance, interface, own.get(instance["name"], {}), pages[instance["name"]]
            )
            for instance in service["instances"]
        },
    }


def _side(service: Service, pages: dict[str, Metrics]) -> Side:
    replicas, names = [instance["name"] for instance in service["instances"]], service["interface"]["metrics"]
    failures = Haproxy(paths.HOST_GATEWAY).failures()
    timed = {"first_token": names["first_token_seconds"], "token": names["per_token_seconds"]}
    series = {"wait": (WAIT, REQUESTS)} | {key: (f"{name}_sum", f"{name}_count") for key, name in timed.items()}
    return {
        "names": route_names(service),
        "traffic_share": service.get("traffic_share"),
        "failed": sum(failures.get(replica, 0) for replica in replicas),
        "seconds": {key: round(sum(pages[one].total(series[key][0]) for one in replicas), 3) for key in series},
        "counts": {key: int(sum(pages[one].total(series[key][1]) for one in replicas)) for key in series},
    }


def _capacity_age(record: Record, name: str) -> CapacityAge | None:
    capacity = read_capacity(name)
    if capacity is None:
        return None
    changed = [part for part, value in basis(record, name).items() if capacity["basis"].get(part) != value]
    return {"date": capacity["date"], "outdated_by": changed}


def _replica(
    config: str, record: Record, instance: Instance, interface: Interface, row: Row, page: Metrics
) -> ReplicaStatus:
    name, unit = instance["name"], paths.engine_unit(instance["name"])
    state, running = systemd.show(unit), instances.running_fingerprint(name)
    engine = Endpoint.local(instance["port"])
    answers = bool(running) and engine.request(interface["health_path"])[0] == 200
    failed = not running and state["SubState"].startswith(("failed", "auto-restart", "start-pre"))
    return {
        "running": bool(running),
        "answers": answers,
        "cause": diagnose(systemd.journal(unit), interface["logs"])[1] if failed else None,
        "in_rotation": row.get("status", "").startswith("UP"),
        "restarts": int(state["NRestarts"] or 0),
        "memory_bytes": sum(map(memory_bytes, instances.units_of(name))),
        "edited": [*instances.edited_files(config, name), *systemd.own_drop_ins(unit)],
        "runs_other_settings": running not in (None, record["fingerprints"][name]),
        "disk_cache_running": systemd.is_active(paths.disk_cache_unit(name)) if "disk_cache" in instance else None,
        **_traffic(page, interface),
    }


def _traffic(metrics: Metrics, interface: Interface) -> Traffic:
    names, labelled = interface["metrics"], interface["labelled_metrics"]
    cut_short, bad = labelled["ended_by_length"], labelled["bad_requests"]
    steps, reloads = metrics.total(names.get("steps", "")), names.get("disk_reload_seconds", "")
    return {
        "kv_used_share": round(metrics.total(names["kv_used_share"]), 3),
        "serving": int(metrics.total(names["running"])),
        "waiting": int(metrics.total(names["waiting"])),
        "preemptions": int(metrics.total(names["preemptions"])),
        "prefix_hit_tokens": int(metrics.total(names["prefix_hit_tokens"])),
        "prefix_query_tokens": int(metrics.total(names["prefix_query_tokens"])),
        "disk_hit_tokens": int(metrics.total(names.get("disk_hit_tokens", ""))),
        "disk_reloads": int(metrics.total(f"{reloads}_count")),
        "disk_reload_seconds": round(metrics.total(f"{reloads}_sum"), 3),
        "ended_by_length": int(metrics.total(cut_short["name"], **cut_short["labels"])),
        "bad_requests": int(metrics.total(bad["name"], **bad["labels"])),
        "prompt_tokens": metrics.buckets(names["prompt_lengths"]),
        "answer_tokens": metrics.buckets(names["answer_lengths"]),
        "token_seconds": metrics.buckets(names["per_token_seconds"]),
        "mean_batch": round(metrics.total(names["generated_tokens"]) / steps, 2) if steps else 0,
    }
