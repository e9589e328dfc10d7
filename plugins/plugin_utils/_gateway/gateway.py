"""One gateway, ready to be written: its listener, its pools, and what proves it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path

from ...module_utils._base import paths
from ...module_utils._contracts.deployment import HostPlan
from ...module_utils._contracts.gateway import Amendment, ExtraConfig, FleetState, Installation, Listener, Peer, Route
from ...module_utils._contracts.plan import Plan
from ...module_utils._contracts.raw import RawJson
from ...module_utils._gateway.files import AUTHORITIES, CERTIFICATE, KEYS, PEER_KEY
from ...module_utils._gateway.listener import is_loopback, sockets, url_of
from .._base.validation import validated
from .._settings.gateway import GatewaySettings
from .._settings.teams import SECOND_KEY
from .checks import refuse_first, size_problems
from .files import gateway_files, gateway_units, key_map, memory_for, secret_files
from .memory import MemoryPlan, memory_budget
from .peers import floating_address, floating_units
from .pools import Pool, host_pools
from .proofs import Question, barred_models, curl_line, opens, own_route, proofs_of, usable_key
from .tls import Certifier


@dataclass(frozen=True)
class Gateway:
    name: str
    address: str
    listener: Listener
    pools: list[Pool]
    memory: MemoryPlan
    questions: list[Question]
    # One of its keys, if the run has any.
    api_key: str | None = field(repr=False)
    # Whether that key gets a request through every level.
    may_ask: bool
    # None leaves the host's keys and certificates alone.
    secrets: GatewaySettings | None = field(repr=False)
    extra_config: ExtraConfig = field(default_factory=dict)
    moves: bool = False
    notes: list[str] = field(default_factory=list)
    # The models that the key may not use.
    barred: Collection[str] = ()

    # The rest is a fleet gateway's.
    ca: str | None = None
    fleet_state: FleetState = field(default_factory=FleetState)
    planned_from: str | None = None
    # Itself as a peer, also where it has found no other yet; and the key of that, unless the host has it.
    peer: Peer | None = None
    peer_key: str | None = field(default=None, repr=False)
    # Hosts outside this run whose certificates a new authority has yet to be tried on.
    untried: dict[str, Route] = field(default_factory=dict)

    @property
    def keeps_extra_config(self) -> bool:
        """Whether the operator's own lines must be read from the host, because this run keeps the deployed ones."""
        return self.secrets is None and "extra_config_id" in self.listener

    @property
    def restored(self) -> list[str]:
        return self.secrets.restore_keys if self.secrets else []

    def warnings(self) -> list[str]:
        if not self.barred:
            return self.notes
        text = f"Only the health of {', '.join(sorted(self.barred))} is checked through the gateway."
        return [*self.notes, f"{text} To have a real answer proved, add a key with no models to vllm_api_keys."]

    def files(self) -> dict[str, str | None]:
        public = gateway_files(self.name, self.listener, self.pools, self.memory, self.fleet_state, self.extra_config)
        kept: dict[str, str | None] = dict.fromkeys((KEYS, CERTIFICATE, AUTHORITIES))
        kept |= {PEER_KEY: self.peer_key} if "peer" in self.fleet_state else {}
        return {**public, **kept, **(secret_files(self.secrets, self.ca) if self.secrets else {})}

    def installation(self) -> Installation:
        reachable = [port for address, port in sockets(self.listener).values() if not ip_address(address).is_loopback]
        reachable += [self.fleet_state["peer"]["port"]] if "peer" in self.fleet_state else []
        unasked = self.barred if self.may_ask else {question.model for question in self.questions}
        return {
            "name": self.name,
            "files": self.files(),
            "units": gateway_units(self.name, self.memory) | floating_units(self.fleet_state),
            "firewall_ports": reachable if self.listener["open_firewall"] else [],
            "proofs": proofs_of(self.questions, own_route(self.listener, self.address), unasked, self.memory),
            "restored": self.restored,
            "moves": self.moves,
            "planned_from": self.planned_from,
        }

    def amendment(self, deployed: Listener, deployed_ca: str = "") -> Amendment | None:
        """What cannot wait for the rest: its keys, so that a revoked one stops working, and a new authority.

        It trusts the old authority too, until the hosts have their new certificates.
        """
        key_ids, files, state = deployed["key_ids"], {}, FleetState()
        early = _early_keys(deployed, self.listener)
        # Going to or from no keys at all changes the gateway's rules, and so waits for its turn.
        if self.secrets and key_ids and early and key_ids != early:
            digests = self.secrets.key_digests()
            key_ids, files[KEYS] = early, key_map({label: digests[label] for label in early})
        if self.ca and self.ca not in deployed_ca:
            state["has_ca"], files[AUTHORITIES] = True, f"{deployed_ca}\n{self.ca}"
        if not files:
            return None
        return {"name": self.name, "files": files, "key_ids": key_ids, "fleet_state": state, "restored": self.restored}

    def examples(self, host: str, trusted: Path | None = None) -> list[str]:
        address = floating_address(self.fleet_state) or self.address
        url, keyed = url_of(self.listener, address), bool(self.listener["key_ids"])
        lines = [curl_line(url, question, keyed, trusted) for question in self.questions if not question.host]
        return [f"On {host}:" if is_loopback(self.listener) else "Try it:", *dict.fromkeys(lines)] if lines else []


def _early_keys(deployed: Listener, wanted: Listener) -> dict[str, str]:
    """A new key whose limits the gateway does not have yet would be let in without them, so it waits."""
    old, new = deployed.get("teams", {}), wanted.get("teams", {})
    waiting = {label for label, rules in new.items() if rules != old.get(label)}
    return {
        label: key_id
        for label, key_id in wanted["key_ids"].items()
        if label.removesuffix(SECOND_KEY) not in waiting or key_id in deployed["key_ids"].values()
    }


def host_memory(plan: Plan | None, listener: Listener, pools: list[Pool]) -> MemoryPlan:
    refuse_first(size_problems(name for pool in pools for name in pool.names))
    machine = plan["host"]["memory_bytes"] if plan else None
    return memory_for(listener, pools, memory_budget(paths.HOST_GATEWAY, listener, machine, beside_engines=True))


def host_gateway(planned: HostPlan, variables: RawJson, certifier: Certifier | None = None) -> Gateway:
    own = {key: value for key, value in variables.items() if key in GatewaySettings.model_fields}
    secrets = None if planned["keeps_gateway"] else validated(GatewaySettings, own, "vllm_")
    plan, listener = planned["plan"], planned["listener"]
    if secrets and certifier and "own_certificate" in listener:
        secrets = certifier.with_certificate(secrets, listener["own_certificate"])
    pools = host_pools(plan, planned["states"]) if plan else []
    key = usable_key(variables.get("api_keys"), listener)
    questions = [
        Question(pool, service["interface"])
        for pool, service in zip(pools, plan["services"].values() if plan else (), strict=True)
        if pool.servers[0].enabled
    ]
    return Gateway(
        name=paths.HOST_GATEWAY,
        address=planned["address"],
        listener=listener,
        pools=pools,
        memory=host_memory(plan, listener, pools),
        questions=questions,
        barred=barred_models(key, [listener], questions),
        api_key=key,
        may_ask=opens(key, listener),
        secrets=secrets,
        extra_config=secrets.gateway_extra_config if secrets else {},
        moves=planned.get("moves", False) and secrets is not None,
    )
