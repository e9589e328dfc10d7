"""The fleet's status as terminal text."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._contracts.load import TeamUsage
from ...module_utils._contracts.reports import FleetGatewayReport, HostReport
from .._base.units import GIB, format_time
from .output import columns, grouped

HEADINGS = (
    *("HOST", "REPLICA", "HEALTH", "VLLM", "KV USED", "SERVING", "QUEUE"),
    *("PREFIX HITS", "PREEMPTED", "MEMORY GIB", "RESTARTS", "DRIFT"),
)


def gateways_text(gateways: Mapping[str, FleetGatewayReport], warnings: Mapping[str, list[str]]) -> str:
    rows = [
        row
        for name, gateway in gateways.items()
        for row in [
            [name, model, f"{sum(hosts.values())} of {len(hosts)}"] for model, hosts in gateway["models"].items()
        ]
        or [[name, "it routes to no model"]]
    ]
    sections = {
        "Problems": grouped({name: gateway["problems"] for name, gateway in gateways.items()}),
        "Drift": grouped({name: gateway["drift"] for name, gateway in gateways.items()}),
        "Warnings": grouped(warnings),
    }
    return _with_sections(columns(("FLEET GATEWAY", "MODEL", "HEALTHY HOSTS"), rows, ()), sections)


def status_text(hosts: Mapping[str, HostReport], warnings: Mapping[str, list[str]] | None = None) -> str:
    table = columns(HEADINGS, [row for name, host in hosts.items() for row in _rows(name, host)], HEADINGS[4:-1])
    sections = {
        "Models": grouped({name: _models(host) for name, host in hosts.items()}),
        "Problems": grouped({name: host["problems"] for name, host in hosts.items()}),
        "Drift": grouped({name: host["drift"] for name, host in hosts.items()}),
        "Warnings": grouped(warnings or {}),
        "Disk cache": grouped({name: _disk_caches(host) for name, host in hosts.items()}),
        "Capacity records": grouped({name: _outdated(host) for name, host in hosts.items()}),
        "Sizing": grouped({name: _advice(host) for name, host in hosts.items()}),
    }
    return _with_sections(table, sections)


def usage_text(usage: list[TeamUsage]) -> str:
    headings = ("TEAM", "MODEL", "REQUESTS", "REFUSED", "MEAN WAIT", "TOKENS IN", "TOKENS OUT")
    rows = [
        [
            row["team"] or "(no valid key)",
            row["model"] or "-",
            str(row["requests"]),
            str(row["refusals"]),
            f"{row['wait_seconds'] / row['requests']:.1f} s" if row["requests"] else "-",
            str(row["prompt_tokens"]),
            str(row["answer_tokens"]),
        ]
        for row in usage
    ]
    title = "Use since each host's first deploy, with fleet gateways' refusals since their last change:"
    return f"{title}\n{columns(headings, rows, headings[2:])}"


def _with_sections(table: str, sections: Mapping[str, list[str]]) -> str:
    return "\n\n".join([table, *("\n".join([f"{title}:", *lines]) for title, lines in sections.items() if lines)])


def _rows(name: str, host: HostReport) -> list[list[str]]:
    return [
        [
            name,
            replica_name,
            replica["health"],
            f"{service.get('engine', '')} {service['vllm_version']}".removeprefix("vLLM").strip(),
            f"{replica['kv_used_share']:.0%}",
            f"{replica['serving']}/{replica['max_requests']}",
            # The gateway's queue belongs to the whole service, and is shown on its first replica.
            str(replica["waiting"] + (0 if index else service["gateway"]["queued"])),
            f"{replica['prefix_hit_tokens'] / replica['prefix_query_tokens']:.0%}"
            if replica["prefix_query_tokens"]
            else "-",
            str(replica["preemptions"]),
            f"{replica['memory_bytes'] / GIB:.1f} of {replica['planned_memory_bytes'] / GIB:.1f}",
            str(replica["restarts"]),
            "yes" if host["drift"] else "no",
        ]
        for service in host["services"].values()
        for index, (replica_name, replica) in enumerate(service["replicas"].items())
    ] or [[name, host["problems"][0] if host["problems"] else "nothing is deployed"]]


def _models(host: HostReport) -> list[str]:
    return [
        f"{name} serves {' at revision '.join(filter(None, [model['name'], model['revision']]))}."
        for name, service in host["services"].items()
        if (model := service.get("model"))
    ]


def _disk_caches(host: HostReport) -> list[str]:
    texts = []
    for name, replica in (item for service in host["services"].values() for item in service["replicas"].items()):
        if replica.get("disk_cache_running") is not None and (asked := replica["prefix_query_tokens"]):
            hits = f"{replica['prefix_hit_tokens'] / asked:.0%} in memory and {replica['disk_hit_tokens'] / asked:.0%}"
            reloads = replica["disk_reloads"]
            mean = f" of {format_time(1000 * replica['disk_reload_seconds'] / reloads)} on average" if reloads else ""
            texts.append(f"Of its prompts' tokens, {name} found {hits} on disk, with {reloads} reload(s){mean}.")
    return texts


def _outdated(host: HostReport) -> list[str]:
    return [
        f"That of {name}, from {record['date']}, is outdated by a change of {' and '.join(record['outdated_by'])}."
        for name, service in host["services"].items()
        if (record := service["capacity_record"]) and record["outdated_by"]
    ]


def _advice(host: HostReport) -> list[str]:
    texts = []
    for name, service in host["services"].items():
        if advice := service.get("recommendation"):
            settings = advice["settings"].items() if advice["settings"] else ()
            if list(host["services"]) == ["default"]:
                lines = [" ".join(advice["reasons"]), *(f"vllm_{key}: {value}" for key, value in settings)]
            else:
                lines = [" ".join([f"For {name} in vllm_services:", *advice["reasons"]])]
                lines += [f"    {key}: {value}" for key, value in settings]
            texts.append("\n".join(lines))
    return texts
