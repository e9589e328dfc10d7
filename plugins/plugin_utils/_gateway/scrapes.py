"""The pages that a host's gateway passes on to a metrics scraper."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .pools import Pool

GATEWAY_PATH = "/metrics"
USAGE_PATH = "/metrics/usage"
REFUSALS_PATH = "/metrics/refusals"
CERTIFICATE_PATH = "/metrics/certificate"
EXPIRY_METRIC = "cpuserve_certificate_expiry_timestamp_seconds"
# Where our own exporter of memory and restarts serves its page.
EXPORTER_PATH = "/metrics"


@dataclass(frozen=True)
class Scrape:
    path: str
    backend: str
    # Where the gateway fetches the page.
    address: str
    source_path: str


def replica_path(instance: str) -> str:
    return f"/metrics/replicas/{instance}"


def host_scrapes(pools: Iterable[Pool]) -> list[Scrape]:
    servers = (server for pool in pools for server in pool.servers)
    return [
        Scrape(USAGE_PATH, "usage", "unix@/run/cpuserve-exporter/metrics.sock", EXPORTER_PATH),
        *(
            Scrape(replica_path(item.name), f"metrics-{item.name}", f"{item.address}:{item.port}", item.metrics_path)
            for item in servers
            if item.metrics_path
        ),
    ]
