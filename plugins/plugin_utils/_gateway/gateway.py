"""One gateway, ready to be written: its listener, its pools, and what proves it."""

from __future__ import annotations

from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import TypedDict

from ...module_utils._base import paths
from ...module_utils._contracts.deployment import HostPlan
from ...module_utils._contracts.gateway import ExtraConfig, FleetState, Installation, Listener
from ...module_utils._contracts.plan import Service
from ...module_utils._contracts.raw import RawJson
from .._base.validation import validated
from .._settings.gateway import GatewaySettings
from .files import gateway_files, gateway_unit
from .listener import is_loopback, sockets, url_of
from .pools import Pool, host_pools
from .proofs import Proof, curl_line, proof_of


class Description(TypedDict):
    """What the tasks after a gateway's own need to know of it."""

    proofs: list[Proof]
    host_proofs: list[Proof]
    examples: list[str]


@dataclass(frozen=True)
class Gateway:
    name: str
    address: str
    listener: Listener
    pools: list[Pool]
    # Served name -> its service, for those that this run can get an answer from.
    provable: dict[str, Service]
    # None leaves the host's keys and certificates alone.
    secrets: GatewaySettings | None
    extra_config: ExtraConfig = field(default_factory=dict)
    ca: str | None = None
    fleet_state: FleetState | None = None
    notes: list[str] = field(default_factory=list)
    host_proofs: list[Proof] = field(default_factory=list)

    @property
    def keeps_extra_config(self) -> bool:
        """Whether the operator's own lines must be read from the host, because this run keeps the deployed ones."""
        return self.secrets is None and "extra_config_id" in self.listener

    def files(self) -> dict[str, str | None]:
        return gateway_files(
            self.name, self.listener, self.pools, self.fleet_state or {}, self.secrets, self.ca, self.extra_config
        )

    def installation(self) -> Installation:
        reachable = [port for address, port in sockets(self.listener).values() if not ip_address(address).is_loopback]
        return {
            "name": self.name,
            "files": self.files(),
            "unit": gateway_unit(self.name),
            "firewall_ports": reachable if self.listener["open_firewall"] else [],
        }

    def description(self, host: str) -> Description:
        keyed = bool(self.listener["key_ids"])
        names = [pool.names[0] for pool in self.pools if pool.names[0] in self.provable]
        proofs = [proof_of(url_of(self.listener), name, self.provable[name]) for name in names]
        where = f"On {host}" if is_loopback(self.listener) else "Try it"
        lines = [curl_line(url_of(self.listener, self.address), name, self.provable[name], keyed) for name in names]
        return {
            # The certificate does not name the address at which a machine reaches its own listener.
            "proofs": [{**proof, "validate_certs": False} for proof in proofs],
            "host_proofs": self.host_proofs,
            "examples": [f"{where}:", *lines] if lines else [],
        }


def provable_services(planned: HostPlan) -> list[Service]:
    """Those that serve. But a run that leaves the gateway's keys alone may not know any key, and so proves none."""
    plan = planned["plan"]
    if not plan or (planned["keeps_gateway"] and planned["listener"]["key_ids"]):
        return []
    return [plan["services"][name] for name, state in planned["states"].items() if state == "present"]


def host_gateway(planned: HostPlan, variables: RawJson) -> Gateway:
    own = {key: value for key, value in variables.items() if key in GatewaySettings.model_fields}
    secrets = None if planned["keeps_gateway"] else validated(GatewaySettings, own, "vllm_")
    return Gateway(
        name=paths.HOST_GATEWAY,
        address=planned["address"],
        listener=planned["listener"],
        pools=host_pools(planned["plan"], planned["states"]) if planned["plan"] else [],
        provable={name: service for service in provable_services(planned) for name in service["served_names"]},
        secrets=secrets,
        extra_config=secrets.gateway_extra_config if secrets else {},
    )
