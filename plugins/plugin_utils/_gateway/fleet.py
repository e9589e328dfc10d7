"""A fleet gateway: the hosts that it had, with those that this run brought up to date."""

from __future__ import annotations

from itertools import chain

from ...module_utils._base import paths
from ...module_utils._contracts.gateway import GatewayState, Member
from ...module_utils._contracts.plan import Service
from ...module_utils._contracts.raw import RawJson
from ...module_utils._contracts.survey import Survey
from .._base.refusal import Refusal
from .._base.validation import Input, validated
from .._settings.gateway import Certificate, GatewaySettings
from .checks import key_problems, listener_problems, member_problems, refuse_first, system_problems
from .gateway import Gateway
from .listener import url_at
from .members import Membership
from .pools import address_from, fleet_pools
from .proofs import Proof, proof_of


class Trust(Input):
    ca: Certificate | None = None


def fleet_gateway(
    host: str, address: str, survey: Survey, variables: RawJson | None, membership: Membership
) -> Gateway:
    """Without ``variables``, only the routes change."""
    secrets = ca = None
    if variables:
        ca = validated(Trust, {"ca": variables["ca"]}, "vllm_gateway_").ca
        secrets = validated(GatewaySettings, {key: variables[key] for key in variables if key != "ca"}, "vllm_")
        refuse_first(chain(system_problems(survey), listener_problems(paths.FLEET_GATEWAY, secrets, survey)))
        listener, has_ca = secrets.listener(), bool(ca)
    else:
        deployed = deployed_state(survey)
        listener, has_ca = deployed["listener"], deployed["has_ca"]
    members = membership.applied_to(recorded_members(survey))
    updated = {name: member for name, member in members.items() if name in membership.fresh}
    refuse_first(chain(member_problems(host, listener, has_ca, members), key_problems(listener, updated)))
    provable = [(name, service) for name in updated for service in membership.provable.get(name, [])]
    # A host that is down must not block a change of keys, so for those not reached this only warns.
    notes = [text for _code, text in key_problems(listener, members)]
    unknown = sorted(set(membership.assigned) - members.keys() - membership.fresh.keys())
    notes += [f"It has no route to {', '.join(unknown)} yet. Deploy those hosts to add them."] if unknown else []
    return Gateway(
        name=paths.FLEET_GATEWAY,
        address=address,
        listener=listener,
        pools=fleet_pools(host, members),
        provable={name: service for _host, service in provable for name in service["served_names"]},
        secrets=secrets,
        extra_config=secrets.gateway_extra_config if secrets else {},
        ca=ca,
        fleet_state={"has_ca": has_ca, "hosts": membership.pattern, "members": members},
        notes=notes,
        host_proofs=[_host_proof(host, name, members[name], service) for name, service in provable],
    )


def deployed_state(survey: Survey) -> GatewayState:
    state = survey["gateways"][paths.FLEET_GATEWAY]
    if state is None:
        raise Refusal("not_deployed", "It has no fleet gateway whose routes could be updated. Run deploy first.")
    return state


def recorded_members(survey: Survey) -> dict[str, Member]:
    state = survey["gateways"][paths.FLEET_GATEWAY]
    return state["members"] if state else {}


def _host_proof(gateway: str, host: str, member: Member, service: Service) -> Proof:
    """A request from the gateway's machine to one host, by the address and with the trust that HAProxy uses."""
    url = url_at(member["listener"], address_from(gateway, host, member))
    proof = proof_of(url, service["served_names"][0], service)
    proof["host"] = host
    if member["listener"]["tls"]:
        proof["ca_path"] = str(paths.ETC / paths.FLEET_GATEWAY / "ca.pem")
        proof["server_name"] = member["certificate_name"]
    return proof
