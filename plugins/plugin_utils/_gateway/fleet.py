"""A fleet gateway: the hosts that it had, with those that this run brought up to date."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Annotated, cast

from ...module_utils._base import paths
from ...module_utils._contracts.deployment import Outcome
from ...module_utils._contracts.gateway import FleetState, GatewayState, Listener, Member, Peer, Route
from ...module_utils._contracts.raw import RawJson
from ...module_utils._contracts.survey import Survey
from ...module_utils._gateway.files import members_digest
from ...module_utils._gateway.listener import trusted_by, url_at
from ...module_utils._system.haproxy import identifier, route_names
from .._base.certificates import chain_facts, date_of, expiry_warnings, last_expiry
from .._base.refusal import Refusal
from .._base.validation import Input, Line, OneOrMany, validated
from .._engines.interfaces import default_interface
from .._settings.gateway import Address, Certificate, GatewaySettings
from .._settings.service import Port
from . import checks
from .checks import Problems, refuse_first
from .files import memory_for
from .gateway import Gateway
from .members import Membership, served_names, still_dismissed
from .memory import memory_budget
from .peers import floating_address, peer_address, peers_of, place_of
from .pools import Pool, address_from, fleet_pools, stale_hosts
from .proofs import Question, barred_models, opens, usable_key
from .tls import Certifier


class FleetSettings(Input):
    """What only a fleet gateway has, less "vllm_gateway_"."""

    ca: Certificate | None = None
    removed_hosts: Annotated[list[Line], OneOrMany] = []
    floating_address: Address | None = None
    peer_port: Port = 10443


@dataclass(frozen=True)
class FleetRun:
    """What a run brings to one fleet gateway."""

    pattern: str
    assigned: set[str]
    outcomes: Mapping[str, Outcome]
    # Without these, it keeps its settings, and only its routes change.
    variables: RawJson | None = None
    # The run's own vllm_api_keys, one of which may serve for the proof.
    keys: object = None
    # In the middle of a rollout, only what has just changed is proved, and the keys may be about to change.
    is_interim: bool = False
    # The hosts that it could not reach.
    missed: Collection[str] = ()
    # The inventory's other fleet gateways; and each of those that the run has checked, or that is absent, as a peer.
    other_gateways: Collection[str] = ()
    peers: Mapping[str, Peer | None] = field(default_factory=dict)
    # Host -> a digest of an authority -> why it does not vouch for the certificate that the host is to get.
    distrust: Mapping[str, Mapping[str, str]] = field(default_factory=dict)


def read_fleet_variables(variables: RawJson) -> tuple[FleetSettings, GatewaySettings]:
    own = {key: variables[key] for key in variables if key in FleetSettings.model_fields}
    shared = {key: variables[key] for key in variables if key not in own}
    return validated(FleetSettings, own, "vllm_gateway_"), validated(GatewaySettings, shared, "vllm_")


def fleet_gateway(certifier: Certifier, survey: Survey, run: FleetRun) -> Gateway:
    host, address = certifier.host, certifier.address
    deployed = survey["gateways"][paths.FLEET_GATEWAY]
    own, secrets = read_fleet_variables(run.variables) if run.variables else (FleetSettings(), None)
    if secrets:
        secrets = _with_certificate(certifier, secrets, survey, own.floating_address)
    state = _kept_state(deployed) if secrets is None else _new_state(own)
    listener = secrets.listener() if secrets else deployed_state(survey)["listener"]
    peer, peer_key = _join_peers(state, certifier, own, listener, survey, run) if secrets else (None, None)
    recorded = deployed["members"] if deployed else {}
    dismissed = own.removed_hosts if secrets or not deployed else still_dismissed(deployed, run.outcomes)
    membership = Membership(run.pattern, run.assigned, run.outcomes, dismissed, run.missed)
    members = membership.applied_to(recorded)
    updated = {name: member for name, member in members.items() if name in run.outcomes}
    if secrets:
        refuse_first(chain(checks.system_problems(survey), _setting_problems(secrets, state, survey, run)))
    refuse_first(
        chain(
            _membership_problems(host, survey, membership, members, bool(secrets and secrets.allow_downtime), run),
            (
                item
                for item in checks.member_problems(host, listener, state["has_ca"], members)
                if not run.is_interim or item[0] != "api_keys"
            ),
            checks.key_problems(listener, {} if run.is_interim else updated),
            checks.size_problems(name for member in members.values() for name in served_names(member)),
            checks.lockout_problems(listener, members if secrets else {}),
            _trust_problems(host, own.ca, updated, run),
        )
    )
    pools = fleet_pools(host, listener, members)
    if run.is_interim:
        updated = {name: member for name, member in updated.items() if member != recorded.get(name)}
    budget = memory_budget(paths.FLEET_GATEWAY, listener, survey["memory_bytes"], _has_engines(host, survey, run))
    keys = run.variables.get("api_keys") if run.variables else run.keys
    key = usable_key(keys, listener, (item["listener"] for item in members.values()))
    questions = _questions(host, pools, updated if run.is_interim else members, updated)
    has_new_ca = bool(own.ca) and own.ca != survey["gateway_ca"]
    # A host that is down must not block a change of keys, so for those not reached this only warns.
    notes = [*stale_hosts(pools).values(), *_notes(listener, state, membership, members, bool(secrets))]
    return Gateway(
        name=paths.FLEET_GATEWAY,
        address=address,
        listener=listener,
        pools=pools,
        memory=memory_for(listener, pools, budget),
        questions=questions,
        barred=barred_models(key, (listener, *(member["listener"] for member in members.values())), questions),
        api_key=key,
        may_ask=all(opens(key, item) for item in (listener, *(member["listener"] for member in updated.values()))),
        secrets=secrets,
        extra_config=secrets.gateway_extra_config if secrets else {},
        notes=[] if run.is_interim else notes,
        ca=own.ca,
        fleet_state={**state, "hosts": run.pattern, "members": members},
        peer=peer,
        peer_key=peer_key,
        planned_from=members_digest(deployed),
        untried={
            name: _route(host, name, member)
            for name, member in members.items()
            if has_new_ca and name not in updated
            if member["listener"]["tls"] and "own_certificate" not in member["listener"]
        },
    )


def deployed_state(survey: Survey) -> GatewayState:
    state = survey["gateways"][paths.FLEET_GATEWAY]
    if state is None:
        raise Refusal("not_deployed", "It has no fleet gateway whose routes could be updated. Run deploy first.")
    return state


def _new_state(own: FleetSettings) -> FleetState:
    state: FleetState = {"has_ca": bool(own.ca)}
    if own.ca:
        state["ca_expires"] = last_expiry(own.ca)
    if own.removed_hosts:
        state["removed_hosts"] = own.removed_hosts
    return state


def _kept_state(deployed: GatewayState | None) -> FleetState:
    kept = {key: value for key, value in (deployed or {}).items() if key in FleetState.__annotations__}
    return cast(FleetState, {"has_ca": False, **kept})


def _with_certificate(
    certifier: Certifier, settings: GatewaySettings, survey: Survey, floating: str | None
) -> GatewaySettings:
    installed = survey["own_certificates"][paths.FLEET_GATEWAY]
    if settings.needs_own_certificate and installed and floating and floating not in chain_facts(installed)["names"]:
        if not settings.allow_downtime:
            raise Refusal(
                "tls",
                f"The gateway's own certificate is not for {floating}, and its clients would not trust a new one. "
                "Set vllm_tls_certificate; or set vllm_allow_downtime: true, and give them the new one.",
            )
        installed = ""
    return certifier.completed(paths.FLEET_GATEWAY, settings, installed, floating)


def _join_peers(
    state: FleetState, certifier: Certifier, own: FleetSettings, listener: Listener, survey: Survey, run: FleetRun
) -> tuple[Peer | None, str | None]:
    """Adds them to ``state``. Returns the gateway as a peer, and the file with its key if that is new."""
    before = _kept_state(survey["gateways"][paths.FLEET_GATEWAY])
    address = peer_address(listener, certifier.address, survey["addresses"])
    if own.floating_address:
        state["floating"], address = place_of(own.floating_address, listener, survey["addresses"])
    if not (address and (own.floating_address or run.other_gateways or before.get("peers"))):
        return None, None
    installed = before["peer"]["certificate"] if "peer" in before and survey["has_peer_key"] else None
    certificate, key = certifier.for_peers(installed)
    peer = Peer(
        name=certifier.host,
        address=address,
        port=own.peer_port,
        certificate=certificate,
        hosts=run.pattern,
        floating=own.floating_address,
    )
    if (peers := peers_of(peer, before.get("peers", {}), run.peers, own.removed_hosts)) or own.floating_address:
        state["peer"], state["peers"] = peer, peers
    return peer, key


def _has_engines(host: str, survey: Survey, run: FleetRun) -> bool:
    return bool(run.outcomes[host]["member"] if host in run.outcomes else survey["record"])


def _setting_problems(settings: GatewaySettings, state: FleetState, survey: Survey, run: FleetRun) -> Problems:
    yield from checks.listener_problems(paths.FLEET_GATEWAY, settings, survey)
    deployed = survey["gateways"][paths.FLEET_GATEWAY]
    if deployed and not settings.allow_downtime:
        yield from checks.move_problems(deployed["listener"], settings.listener())
        if (old := floating_address(deployed)) not in (None, floating_address(state)):
            text = f"The gateway would give up {old}, which cuts its clients off."
            yield "downtime", f"{text} Keep that in vllm_gateway_floating_address, or set vllm_allow_downtime: true."
    if "peer" in state:
        yield from checks.peer_port_problems(state["peer"]["port"], settings.listener(), survey)
    if "ca_expires" in state and state["ca_expires"] < time.time():
        yield "tls", f"vllm_gateway_ca expired on {date_of(state['ca_expires'])}. Give a current one."
    if not run.assigned:
        yield "no_hosts", f"vllm_gateway_hosts is {run.pattern}, which matches no host of the inventory. Correct it."


def _membership_problems(
    host: str, survey: Survey, membership: Membership, members: Mapping[str, Member], allowed: bool, run: FleetRun
) -> Problems:
    deployed = survey["gateways"][paths.FLEET_GATEWAY]
    if deployed is None:
        known = set(map(identifier, (*members, *membership.outcomes, *membership.dismissed)))
        if unknown := ", ".join(name for name in survey["routed"] if name not in known):
            yield (
                "members_unknown",
                f"It routes to {unknown}, but has lost gateway.json, which says what they serve. Deploy those hosts "
                "in the same run, or name any that is gone for good in vllm_gateway_removed_hosts.",
            )
    elif not (allowed or run.is_interim):
        yield from (
            ("downtime", checks.lost_route_text(name, host)) for name in membership.lost_routes(deployed["members"])
        )


def _trust_problems(gateway: str, ca: str | None, updated: Mapping[str, Member], run: FleetRun) -> Problems:
    for name in updated if ca else ():
        if reason := run.distrust.get(name, {}).get(paths.fingerprint([ca or ""])):
            yield "tls", checks.distrust_text(name, gateway, reason)


def _notes(
    listener: Listener, state: FleetState, membership: Membership, members: Mapping[str, Member], has_settings: bool
) -> list[str]:
    notes = []
    if unknown := sorted(set(membership.assigned) - {*members, *membership.outcomes, *membership.dismissed}):
        notes.append(f"It has no route to {', '.join(unknown)} yet. Deploy those hosts to add them.")
    if has_settings and (strangers := sorted(members.keys() - set(membership.assigned))):
        notes.append(
            f"It keeps its routes to {', '.join(strangers)}, which vllm_gateway_hosts does not match in this "
            "inventory. Name any that should go in vllm_gateway_removed_hosts."
        )
    if "floating" in state and not state["peers"]:
        notes.append(
            "No other gateway can take its floating address. Gateways meet in a run that deploys them together."
        )
    if "certificate" in listener:
        notes += expiry_warnings("vllm_tls_certificate", listener["certificate"]["expires"], time.time())
    if "ca_expires" in state:
        notes += expiry_warnings("vllm_gateway_ca", state["ca_expires"], time.time())
    return notes


def _questions(
    gateway: str, pools: list[Pool], behind: Mapping[str, Member], updated: Mapping[str, Member]
) -> list[Question]:
    """Each of the ``updated`` hosts directly; and through the gateway, each model that ``behind`` should serve."""
    pool_of = {pool.route_names[0]: pool for pool in pools}
    direct, through = [], {}
    for host, member in behind.items():
        states = served_names(member)
        for offer in member["offers"]:
            for name in (name for name in route_names(offer) if name in pool_of and states[name] == "present"):
                through[name] = Question(pool_of[name], default_interface(offer["api"]))
                if host in updated:
                    direct.append(replace(through[name], host=host, route=_route(gateway, host, member)))
    return [*direct, *(through[name] for name in pool_of if name in through)]


def _route(gateway: str, host: str, member: Member) -> Route:
    """From the gateway's machine to one host, by the address and the name that HAProxy uses."""
    listener = member["listener"]
    return {
        "url": url_at(listener, address_from(gateway, host, member)),
        "server_name": member["certificate_name"] if listener["tls"] else None,
        "trusted": trusted_by(listener),
    }
