"""The fleet's plan as one HTML page that needs nothing else."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...module_utils._base.cpulist import format_list
from .._base.templates import render
from .._base.units import format_size
from .document import ports_of, summary
from .table import HEADINGS, Hosts, host_remarks, host_rows

PARTS = {"weights": "Weights", "kv_cache": "KV cache", "runtime": "Runtime", "os": "OS", "free": "Free"}
COLOURS = 6


def fleet_page(hosts: Hosts, gateways: Hosts) -> str:
    views = [
        {
            "name": name,
            "rows": host_rows(name, host),
            "plan": host.get("plan"),
            "remarks": host_remarks(host),
            "ports": ports_of(host),
            "nodes": [_node(node, host["plan"]) for node in (host.get("plan") or {}).get("nodes", [])],
        }
        for name, host in hosts.items()
    ]
    return render(
        "vllm", "plan.html.j2", headings=HEADINGS, hosts=views, gateways=gateways, counts=summary(hosts)["counts"]
    )


def _node(node: Mapping[str, Any], plan: Mapping[str, Any]) -> dict[str, Any]:
    instances = [instance for service in plan["services"].values() for instance in service["instances"]]
    owners = {cpu: index for index, instance in enumerate(instances) for cpu in instance["allowed_cpus"]}
    cores = []
    for core in node["cores"]:
        index = owners.get(core[0])
        role = "idle" if index is None else "compute" if set(core) & set(instances[index]["cpus"]) else "front"
        owner = "" if index is None else instances[index]["name"]
        cores.append(
            {"id": core[0], "cpus": format_list(core), "role": role, "owner": owner, "colour": (index or 0) % COLOURS}
        )
    return {
        "id": node["id"],
        "size": format_size(node["memory_bytes"]),
        "cores": cores,
        "owners": {core["owner"]: core["colour"] for core in cores if core["owner"]},
        "parts": [
            {
                "key": key,
                "label": label,
                "size": format_size(size),
                "percent": f"{100 * size / node['memory_bytes']:.2f}",
            }
            for key, label in PARTS.items()
            if (size := node[f"{key}_bytes"])
        ],
    }
