"""The fleet's plan as terminal text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from ...module_utils._base.paths import service_of
from ...module_utils._contracts.deployment import HostPlan
from ...module_utils._contracts.plan import Plan, Service
from .._base.units import GIB, format_size
from .._settings.service import DEFAULT_ENGINE
from .output import columns, grouped, service_label

HEADINGS = ("HOST", "CPU", "RAM", "LAYOUT", "DTYPE", "CONTEXT", "KV CACHE", "SERVES", "MEMORY", "CHANGE")
RIGHT_ALIGNED = ("CONTEXT", "SERVES")
Hosts = Mapping[str, HostPlan]


def planned_hosts(
    names: Iterable[str], plans: Mapping[str, HostPlan], contacts: Iterable[Mapping[str, Mapping[str, bool]]]
) -> dict[str, HostPlan]:
    """With a row for each host that got no plan. ``contacts`` are the results of the tasks that connect to hosts."""
    unreachable = {name for results in contacts for name, result in results.items() if result.get("unreachable")}
    return {
        name: plans[name]
        if "change" in plans.get(name, ())
        else {"change": "none", "problem": "unreachable" if name in unreachable else "failed; see its error above"}
        for name in names
    }


def fleet_table(hosts: Hosts) -> str:
    return columns(HEADINGS, [row for name, host in hosts.items() for row in host_rows(name, host)], RIGHT_ALIGNED)


def host_rows(name: str, host: HostPlan) -> list[list[str]]:
    """A row for each service; or two cells, the host and why it has no plan."""
    if host.get("refusal"):
        return [[name, f"refused: {host['refusal']['text']}"]]
    plan = host.get("plan")
    if not plan or not plan["services"]:
        return [[name, host.get("problem") or ("remove" if host["change"] == "remove" else "nothing is deployed")]]
    cpu = f"{plan['host']['isa']}, {_cores(plan['host']['physical_cores'])}"
    ram = f"{plan['host']['memory_bytes'] / GIB:.0f} GiB"
    return [
        [
            service_label(name, service_name),
            cpu,
            ram,
            *_service_cells(service),
            _change(host, plan, service_name),
        ]
        for service_name, service in plan["services"].items()
    ]


def remarks(hosts: Hosts) -> list[str]:
    return grouped({name: host_remarks(host) for name, host in hosts.items()})


def host_remarks(host: HostPlan) -> list[str]:
    plan = host.get("plan")
    warnings = plan["warnings"] if plan else []
    texts = [
        item["text"] if item["service"] in (None, "default") else f"{item['service']}: {item['text']}"
        for item in warnings
    ]
    texts += [
        text if name == "default" else f"{name}: {text}"
        for name, service in (plan["services"].items() if plan else ())
        for text in _service_remarks(service)
    ]
    return [*texts, *host.get("notes", [])]


def _service_remarks(service: Service) -> Iterator[str]:
    if service["api"] == "chat":
        tools = service["tool_parser"] or "none, so requests with tools are refused"
        yield f"The tool parser is {tools}. The reasoning parser is {service['reasoning_parser'] or 'none'}."
    if "disk_cache" in service:
        yield service["disk_cache"]["text"]


def _service_cells(service: Service) -> list[str]:
    instances, engine = service["instances"], service["engine"]
    ranks = len(instances) * service["tensor_parallel_size"]
    threads = sorted({len(instance["cpus"]) for instance in instances})
    cores = _cores(threads[0]) if len(threads) == 1 else f"{threads[0]}-{threads[-1]} cores"
    parallel = f", TP {service['tensor_parallel_size']}" if service["tensor_parallel_size"] > 1 else ""
    cache, weight_format = instances[0]["kv_cache_bytes"], service["weight_format"]
    return [
        f"{len(instances)} x {cores}{parallel}" + ("" if engine == DEFAULT_ENGINE else f", {engine}"),
        service["dtype"] + ("" if weight_format == "native" else f" + {weight_format}"),
        str(service["max_model_len"]),
        f"{ranks} x {format_size(cache)}" if cache else "none",
        str(sum(instance["max_requests"] for instance in instances)),
        format_size(sum(instance["memory_bytes"] for instance in instances)),
    ]


def _change(host: HostPlan, plan: Plan, service: str) -> str:
    changes = host.get("instance_changes") or {}
    own = sorted({change for name, change in changes.items() if service_of(name) == service})
    dropped = sorted({service_of(name) for name in changes} - plan["services"].keys())
    words = [*(own or ["none" if changes else host["change"]]), *(f"remove {name}" for name in dropped)]
    state = host.get("states", {}).get(service, "present")
    return ", ".join(words) + ("" if state == "present" else f" ({state})")


def _cores(count: int) -> str:
    return f"{count} core{'' if count == 1 else 's'}"
