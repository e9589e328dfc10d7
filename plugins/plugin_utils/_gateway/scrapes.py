"""The pages that a host's gateway passes on to a metrics scraper."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .pools import Pool

GATEWAY_PATH = "/metrics"
USAGE_PATH = "/metrics/usage"


@dataclass(frozen=True)
class Scrape:
    path: str
    backend: str
    address: str


def replica_path(instance: str) -> str:
    return f"/metrics/replicas/{instance}"


def host_scrapes(pools: Iterable[Pool]) -> list[Scrape]:
    servers = (server for pool in pools for server in pool.servers)
    return [
        Scrape(USAGE_PATH, "usage", "unix@/run/cpuserve-exporter/metrics.sock"),
        *(Scrape(replica_path(item.name), f"metrics-{item.name}", f"{item.address}:{item.port}") for item in servers),
    ]
