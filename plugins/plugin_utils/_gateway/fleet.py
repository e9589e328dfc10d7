"""A fleet gateway: the hosts that it had, with those that this run brought up to date."""

from __future__ import annotations

from itertools import chain
from typing import Any

from ...module_utils._base import paths
from .._base.validation import Input, validated
from .._deploy.preflight import refuse_first, system_problems
from .._settings.gateway import Certificate, GatewaySettings, Listener
from .checks import key_problems, listener_problems, member_problems
from .gateway import Gateway
from .members import Member, Membership
from .pools import address_from, fleet_pools, health_path


class Trust(Input):
    ca: Certificate | None = None


def fleet_gateway(
    host: str, address: str, survey: dict[str, Any], variables: dict[str, Any] | None, membership: Membership
) -> Gateway:
    """Without ``variables``, only the routes change."""
    before = survey["gateways"][paths.FLEET_GATEWAY] or {}
    secrets = ca = None
    if variables:
        ca = validated(Trust, {"ca": variables.pop("ca")}, "vllm_gateway_").ca
        secrets = validated(GatewaySettings, variables, "vllm_")
        refuse_first(chain(system_problems(survey), listener_problems(paths.FLEET_GATEWAY, secrets, survey)))
    listener = secrets.listener() if secrets else Listener(**before["listener"])
    has_ca = bool(ca) if secrets else before["has_ca"]
    recorded = {name: Member(**member) for name, member in before.get("members", {}).items()}
    members = membership.applied_to(recorded)
    updated = {name: member for name, member in members.items() if name in membership.fresh}
    refuse_first(chain(member_problems(host, listener, has_ca, members), key_problems(listener, updated)))
    serving = {name: member for name, member in updated.items() if any(offer.provable for offer in member.offers)}
    state = {
        "has_ca": has_ca,
        "hosts": membership.pattern,
        "members": {name: member.model_dump(mode="json") for name, member in members.items()},
    }
    apis = {
        name: offer.api
        for member in serving.values()
        for offer in member.offers
        if offer.provable
        for name in offer.served_names
    }
    proofs = [proof for name, member in serving.items() for proof in _host_proofs(host, name, member)]
    # A host that is down must not block a change of keys, so for those not reached this only warns.
    notes = [text for _code, text in key_problems(listener, members)]
    unknown = sorted(set(membership.assigned) - members.keys() - membership.fresh.keys())
    notes += [f"It has no route to {', '.join(unknown)} yet. Deploy those hosts to add them."] if unknown else []
    return Gateway(
        paths.FLEET_GATEWAY, address, listener, fleet_pools(host, members), apis, secrets, ca, state, notes, proofs
    )


def _host_proofs(gateway: str, host: str, member: Member) -> list[dict[str, Any]]:
    """Requests from the gateway's machine to one host, by the address and with the trust that HAProxy uses."""
    reached_at = member.listener.model_copy(update={"bind_address": "0.0.0.0"})
    trust = {"ca_path": str(paths.ETC / paths.FLEET_GATEWAY / "ca.pem"), "server_name": member.certificate_name}
    return [
        {
            "host": host,
            "url": reached_at.url(address_from(gateway, host, member)),
            "model": offer.served_names[0],
            "api": offer.api,
            "health_path": health_path(offer.served_names[0]),
            **(trust if member.listener.tls else {}),
        }
        for offer in member.offers
        if offer.provable
    ]
