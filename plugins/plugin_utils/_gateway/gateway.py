"""One gateway, ready to be written: its listener, its pools, and what proves it."""

from __future__ import annotations

from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any

from ...module_utils._service import paths
from .._planner.validation import validated
from .._reports.table import curl_line
from .files import gateway_files, gateway_unit
from .pools import Pool, health_path, host_pools
from .settings import GatewaySettings, Listener


@dataclass(frozen=True)
class Gateway:
    name: str
    address: str
    listener: Listener
    pools: list[Pool]
    # Served name -> the kind of request that proves it.
    apis: dict[str, str]
    # None leaves the host's keys and certificates alone.
    secrets: GatewaySettings | None
    ca: str | None = None
    state: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    host_proofs: list[dict[str, Any]] = field(default_factory=list)

    def files(self) -> dict[str, str | None]:
        return gateway_files(self.name, self.listener, self.pools, self.state, self.secrets, self.ca)

    def installation(self) -> dict[str, Any]:
        """The arguments of the module that sets it up."""
        reachable = [port for address, port in self.listener.sockets().values() if not ip_address(address).is_loopback]
        return {
            "name": self.name,
            "files": self.files(),
            "unit": gateway_unit(self.name),
            "firewall_ports": reachable if self.listener.open_firewall else [],
        }

    def description(self, host: str) -> dict[str, Any]:
        keyed = bool(self.listener.key_ids)
        models = [(name, self.apis[name]) for pool in self.pools for name in pool.names[:1] if name in self.apis]
        # The certificate does not name the address at which a machine reaches its own listener.
        own = {"url": self.listener.url(), "validate_certs": False}
        where = f"On {host}" if self.listener.is_loopback else "Try it"
        lines = [curl_line(self.listener.url(self.address), model, api, keyed) for model, api in models]
        return {
            "proofs": [own | {"model": model, "api": api, "health_path": health_path(model)} for model, api in models],
            "host_proofs": self.host_proofs,
            "examples": [f"{where}:", *lines] if lines else [],
        }


def provable_services(planned: dict[str, Any]) -> list[str]:
    """A run that leaves the gateway's keys alone may not know any of them."""
    if planned["keeps_gateway"] and planned["listener"]["key_ids"]:
        return []
    return [name for name, state in planned["states"].items() if state == "present"]


def host_gateway(planned: dict[str, Any], variables: dict[str, Any]) -> Gateway:
    own = {key: value for key, value in variables.items() if key in GatewaySettings.model_fields}
    secrets = None if planned["keeps_gateway"] else validated(GatewaySettings, own, "vllm_")
    plan, states = planned["plan"], planned["states"]
    apis = {
        served: service["api"]
        for name, service in plan["services"].items()
        for served in service["served_names"]
        if name in provable_services(planned)
    }
    return Gateway(
        paths.HOST_GATEWAY, planned["address"], Listener(**planned["listener"]), host_pools(plan, states), apis, secrets
    )
