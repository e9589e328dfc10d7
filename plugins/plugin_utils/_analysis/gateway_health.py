"""Judges a fleet gateway: its processes, its hosts, its certificates, and how it differs from the inventory."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator

from ...module_utils._contracts.gateway import FleetGatewayView, GatewayState
from ...module_utils._contracts.raw import RawJson
from ...module_utils._contracts.reports import FleetGatewayReport
from .._base.certificates import date_of, expiry_warnings
from .._base.refusal import Refusal
from .._gateway.fleet import read_fleet_variables
from .._gateway.members import served_names
from .._gateway.peers import floating_address
from .._gateway.pools import fleet_pools, stale_hosts


def gateway_report(
    view: FleetGatewayView, variables: RawJson, assigned: Collection[str], wanted: bool
) -> FleetGatewayReport:
    state, problems = view["state"], list(view["problems"])
    if state is None:
        lost = ["It has lost gateway.json. Run deploy on it and all of its hosts."] if view["routed"] else []
        problems = problems or lost or ["No fleet gateway is deployed. Run deploy."] * wanted
        return {"models": {}, "problems": problems, "drift": []}
    healthy = view["healthy"] or {}
    models: dict[str, dict[str, bool]] = {}
    for host, member in state["members"].items():
        for name in (name for name, its_state in served_names(member).items() if its_state == "present"):
            models.setdefault(name, {})[host] = name in healthy.get(host, ())
    problems += [f"No host is serving {name}." for name, hosts in models.items() if not any(hosts.values())]
    stale = stale_hosts(fleet_pools("", state["listener"], state["members"]))
    failing = {host: f"{host} fails its health check ({reason})." for host, reason in view["failures"].items()}
    problems += (failing | stale).values()
    problems += expired(state)
    drift = (
        _drift(state, view["ca"], variables, assigned)
        if wanted
        else ["The inventory says absent; deploy would remove it."]
    )
    return {
        "models": models,
        "problems": problems,
        "drift": list(drift),
        "usage": view["refusals"],
        "rejected": view["rejected"],
    }


def gateway_warnings(view: FleetGatewayView) -> list[str]:
    lost = [
        f"It shares no conversations or counts with {name}. Is that running, and its port {peer['port']} open?"
        for name, peer in (view["state"].get("peers", {}) if view["state"] else {}).items()
        if name in view["lost_peers"]
    ]
    return [*expiring(view["state"]), *refusal_warnings(view["harmful_requests"]), *lost]


def refusal_warnings(count: int) -> list[str]:
    text = f"The gateway has refused {count} request(s) that had crashed a replica. Its log has them, with status=422."
    return [text] if count else []


def expired(state: GatewayState | None) -> list[str]:
    past = {variable: end for variable, end in _expiries(state).items() if end < time.time()}
    return [f"{variable} expired on {date_of(end)}. Deploy a current one." for variable, end in past.items()]


def expiring(state: GatewayState | None) -> list[str]:
    return [text for variable, end in _expiries(state).items() for text in expiry_warnings(variable, end, time.time())]


def _expiries(state: GatewayState | None) -> dict[str, int]:
    found = {}
    if state and "certificate" in state["listener"]:
        found["vllm_tls_certificate"] = state["listener"]["certificate"]["expires"]
    if state and "ca_expires" in state:
        found["vllm_gateway_ca"] = state["ca_expires"]
    return found


def _drift(state: GatewayState, ca: str, variables: RawJson, assigned: Collection[str]) -> Iterator[str]:
    try:
        own, settings = read_fleet_variables(variables)
    except Refusal as refusal:
        yield f"deploy would refuse this gateway: {refusal.text}"
        return
    if settings.needs_own_certificate:
        settings = settings.model_copy(update={"tls_certificate": state["listener"].get("own_certificate")})
    if state["listener"] != settings.listener() or (own.ca or "") != ca:
        yield "deploy would change the gateway's settings or keys."
    if floating_address(state) != own.floating_address:
        yield "deploy would change the floating address."
    if dismissed := sorted(state["members"].keys() & set(own.removed_hosts)):
        yield f"deploy would take {', '.join(dismissed)} out."
    if strangers := sorted(state["members"].keys() - {*assigned, *own.removed_hosts}):
        yield f"It routes to {', '.join(strangers)}, which vllm_gateway_hosts does not match in this inventory."
