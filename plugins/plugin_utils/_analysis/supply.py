"""Sorts a fleet's hosts into kinds, and sets what they can do for each model against the demand for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ...module_utils._contracts.plan import Plan, Service
from ...module_utils._contracts.reports import DemandVerdict, KindCount
from .._base.units import GIB
from .._fleet.demand import hosts_needed, meets, meets_with_one_down, supply_of


@dataclass(frozen=True)
class Kind:
    """Hosts that serve one model alike. The one of median speed stands for them."""

    services: dict[str, Service]
    plan: Plan
    service: Service

    @property
    def requests(self) -> int:
        return sum(instance["max_requests"] for instance in self.service["instances"])

    @property
    def hardware(self) -> str:
        host = self.plan["host"]
        return f"{host['cpu_model'] or host['isa']}, {host['physical_cores']} core{'s' * (host['physical_cores'] > 1)}"

    def cost_of_a_million(self, tokens_per_second: float, hosts: int = 1) -> float | None:
        price = self.plan.get("host_price")
        return price * hosts / (3600 * tokens_per_second) * 1e6 if price and tokens_per_second else None


def kinds_by_model(plans: Mapping[str, Plan]) -> dict[str, list[Kind]]:
    """By the name that clients ask for. Services that were not planned anew have no speed, and are left out."""
    groups: dict[tuple[str, str], dict[str, Service]] = {}
    for host, plan in plans.items():
        for service in (service for service in plan["services"].values() if "speed" in service):
            groups.setdefault((service["served_names"][0], _likeness(plan, service)), {})[host] = service
    kinds: dict[str, list[Kind]] = {}
    for (name, _alike), services in groups.items():
        by_speed = sorted(services, key=lambda host: services[host]["speed"]["levels"][-1]["tokens_per_second"])
        median = by_speed[(len(by_speed) - 1) // 2]
        kinds.setdefault(name, []).append(Kind(services, plans[median], services[median]))
    return kinds


def demand_verdicts(kinds: Mapping[str, list[Kind]]) -> dict[str, DemandVerdict]:
    verdicts: dict[str, DemandVerdict] = {}
    for name, own in kinds.items():
        services = [service for kind in own for service in kind.services.values()]
        # The demand is the whole fleet's, so every host should state the same.
        if rate := max(service.get("requests_per_minute", 0) for service in services):
            fleet = Counter(map(supply_of, services))
            verdicts[name] = {
                "requests_per_minute": rate,
                "hosts": len(services),
                "met": meets(fleet, rate),
                "met_with_one_down": meets_with_one_down(fleet, rate),
                "kinds": [_count(kind, rate) for kind in own],
            }
    return verdicts


def _count(kind: Kind, per_minute: float) -> KindCount:
    service, doubt = kind.service, kind.service["speed"]["uncertainty"]
    needed, fewest, most = (hosts_needed(supply_of(service, slower), per_minute) for slower in (1, 1 / doubt, doubt))
    alone, price = service["speed"]["levels"][0], kind.plan.get("host_price")
    tokens_per_second = per_minute / 60 * alone["tokens_per_second"] * alone["request_ms"] / 1000
    return {
        "hosts": list(kind.services),
        "hardware": kind.hardware,
        "needed": needed,
        "fewest": fewest,
        "most": most,
        "cost_per_hour": price * needed if price and needed else None,
        "cost_per_million_tokens": kind.cost_of_a_million(tokens_per_second, needed) if needed else None,
    }


def _likeness(plan: Plan, service: Service) -> str:
    host, speed = plan["host"], service["speed"]
    hardware = [host["cpu_model"], host["isa"], host["native_bf16"], round(host["memory_bytes"] / GIB / 4)]
    settings = [service["traffic"], service["dtype"], service["weight_format"], service.get("latency_targets")]
    # Measured hosts of one kind all differ a little. Others differ only if their facts or settings do.
    levels = speed["levels"] if speed["basis"] in ("catalogue", "guess") else speed["basis"]
    return repr(
        [hardware, settings, [len(one["cpus"]) for one in service["instances"]], levels, plan.get("host_price")]
    )
