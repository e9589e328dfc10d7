"""The parts of status that follow a change: the two sides of each traffic share, and the hosts' history."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._contracts.reports import FleetGatewayReport, HostReport, ServiceReport
from ...module_utils._service.history import CHANGES_KEPT
from ...module_utils._system.haproxy import SHARE_MARK, fleet_backend_name
from .._base.units import format_time
from .._gateway.members import model_label
from .output import columns, some_hosts

SHARE_HEADINGS = ("NAME", "SIDE", "MODEL", "REQUESTS", "FAILED", "REFUSED", "WAIT", "FIRST TOKEN", "PER TOKEN")


def shares_text(hosts: Mapping[str, HostReport], gateways: Mapping[str, FleetGatewayReport]) -> str:
    services = [service for host in hosts.values() for service in host["services"].values() if "side" in service]
    main = {name for service in services for name in service["side"]["names"]}
    shared = (service["side"]["names"] for service in services if service["side"]["traffic_share"] is not None)
    split = (next((name for name in names if name.removesuffix(SHARE_MARK) in main), None) for names in shared)
    rows = [
        _side_row(name, [service for service in services if name in service["side"]["names"]], gateways)
        for marked in dict.fromkeys(filter(None, split))
        for name in (marked.removesuffix(SHARE_MARK), marked)
    ]
    title = "Traffic shares, with counts since each gateway's last change, and mean times since each replica's start:"
    return f"{title}\n{columns(SHARE_HEADINGS, rows, SHARE_HEADINGS[3:])}" if rows else ""


def _side_row(name: str, services: list[ServiceReport], gateways: Mapping[str, FleetGatewayReport]) -> list[str]:
    sides = [service["side"] for service in services]
    backends = {fleet_backend_name(own) for side in sides for own in side["names"]}
    refused = sum(service["gateway"]["rejected"] for service in services)
    refused += sum(gateway.get("rejected", {}).get(backend, 0) for gateway in gateways.values() for backend in backends)

    def mean(key: str) -> str:
        count = sum(side["counts"][key] for side in sides)
        return format_time(1000 * sum(side["seconds"][key] for side in sides) / count) if count else "-"

    return [
        name.removesuffix(SHARE_MARK),
        f"share {min(side['traffic_share'] or 0 for side in sides)}%" if name.endswith(SHARE_MARK) else "main",
        ", ".join(sorted({model_label(service["model"]) for service in services})),
        str(sum(service["gateway"]["requests"] for service in services)),
        str(sum(side["failed"] for side in sides)),
        str(refused),
        *map(mean, ("wait", "first_token", "token")),
    ]


def history_text(hosts: Mapping[str, HostReport]) -> str:
    reached: dict[tuple[str, str], list[str]] = {}
    for host, report in hosts.items():
        for event in report.get("history", ()):
            reached.setdefault((event["name"], event["text"]), []).append(host)
    latest = sorted({name for name, _text in reached})[-CHANGES_KEPT:]
    rows = [[name, some_hosts(own), text] for (name, text), own in sorted(reached.items()) if name in latest]
    title = "History, by each change's time in UTC, which vllm_rollback_to takes:"
    return f"{title}\n{columns(('CHANGE', 'HOSTS', 'WHAT'), rows)}" if rows else ""
