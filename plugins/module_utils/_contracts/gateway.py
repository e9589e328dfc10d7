"""What a gateway is set up with. gateway.json records it, less its secrets, beside its ports and names."""

from __future__ import annotations

from typing import Literal, TypedDict

from .interface import Api, Interface
from .load import TeamUsage
from .record import Holder, State

FORMAT_VERSION = 1
FIREWALL_FORMAT_VERSION = 1
NAMES_FORMAT_VERSION = 1
REVOKED_FORMAT_VERSION = 1
# Lines that are added to one of the gateway's own sections; or whole sections of the operator's.
ExtraPlace = Literal["global", "defaults", "frontend", "backend", "sections"]
# vllm_gateway_extra_config, as extra.json stores it.
ExtraConfig = dict[ExtraPlace, list[str]]
# Beside haproxy.cfg, so that a run that does not read the variable can put the same lines in again.
EXTRA_FILE = "extra.json"


class CertificateFacts(TypedDict):
    # The DNS names and IP addresses that it is for.
    names: list[str]
    # In seconds since 1970: the span in which every certificate of its chain is valid.
    starts: int
    expires: int


class TeamRules(TypedDict, total=False):
    """What one label of vllm_api_keys may do. What is absent has no limit."""

    models: list[str]
    requests_per_minute: int
    requests_at_once: int
    priority: Literal["batch"]


class _Optional(TypedDict, total=False):
    # Those labels that have rules.
    teams: dict[str, TeamRules]
    cors_origins: list[str]
    # A short digest of vllm_gateway_extra_config, where that is set.
    extra_config_id: str
    # vllm_gateway_memory, where that is set.
    memory: int
    # With TLS.
    certificate: CertificateFacts
    # As PEM text, where the gateway has signed it itself. Fleet gateways then trust that one alone.
    own_certificate: str


class Listener(_Optional):
    bind_address: str
    port: int
    tls: bool
    # A key's label -> the first digits of its digest. A team's second key is listed as LABEL#2.
    key_ids: dict[str, str]
    allow_no_keys: bool
    overflow: Literal["queue", "reject"]
    queue_length: int | None
    queue_timeout: int
    max_request_size: int | None
    open_firewall: bool
    metrics_bind_address: str
    metrics_port: int | None


class _Shared(TypedDict, total=False):
    traffic_share: int


class Offer(_Shared):
    """One service of a host."""

    served_names: list[str]
    api: Api
    routes: list[str]
    state: State
    # With its revision. None where an earlier release has recorded the host, unless it embeds.
    model: str | None
    # Whether requests may carry images or recordings.
    takes_media: bool
    max_model_len: int
    max_requests: int
    # Its cores, weighted by their speed. A fleet gateway shares requests out in proportion to this.
    compute: int


class _Missed(TypedDict, total=False):
    # A run has found it unreachable since it was recorded, so it may lack a change that the others have.
    missed_a_run: bool


class Member(_Missed):
    """One host behind a fleet gateway."""

    address: str
    certificate_name: str
    listener: Listener
    offers: list[Offer]


class Peer(TypedDict):
    """A fleet gateway, as those know it that share their tables with it."""

    name: str
    address: str
    port: int
    # As PEM text. Each has signed its own, and trusts only those of its peers.
    certificate: str
    # Its vllm_gateway_hosts and vllm_gateway_floating_address. Gateways that agree in either are peers.
    hosts: str
    floating: str | None


class Floating(TypedDict):
    address: str
    interface: str


class FleetState(TypedDict, total=False):
    """Only a fleet gateway has these."""

    has_ca: bool
    # When the last of those authorities expires, in seconds since 1970.
    ca_expires: int
    # The inventory pattern of the hosts behind it.
    hosts: str
    members: dict[str, Member]
    # vllm_gateway_removed_hosts, where that is set.
    removed_hosts: list[str]
    # Itself and the others, where it has any, or a floating address.
    peer: Peer
    peers: dict[str, Peer]
    floating: Floating


class GatewayState(FleetState):
    format_version: int
    listener: Listener
    size_limit: int


class Route(TypedDict):
    """Where a request goes: to a gateway's own listener, or to one host behind a fleet gateway."""

    url: str
    # With TLS: the name that the certificate must have, if that is known.
    server_name: str | None
    # The gateway's file that vouches for that certificate.
    trusted: str


class RouteProof(Route):
    model: str
    health_path: str
    backend: str
    # None for a request through the gateway itself.
    host: str | None
    # Its place in the list ``interfaces``.
    interface: int
    # False if the run has no key that may use this model, so that only its health URL can be asked.
    may_ask: bool


class Proofs(TypedDict):
    # Those that name a host are made before the change, and the others after it.
    requests: list[RouteProof]
    interfaces: list[Interface]
    # The size of a request that passes through the reader; 0 if the limit allows none.
    large_request: int


class Installation(TypedDict):
    """The options of the module that sets a gateway up."""

    name: str
    # A file that is None stays as it is on the host.
    files: dict[str, str | None]
    # By their names.
    units: dict[str, str]
    firewall_ports: list[int]
    proofs: Proofs
    # vllm_restore_keys.
    restored: list[str]
    # Whether the way to it changes, so that the gateways in front must go elsewhere first.
    moves: bool
    # For a fleet gateway: a digest of the members that it had when this was worked out.
    planned_from: str | None


class Amendment(TypedDict):
    """The options of the module that changes a gateway's keys ahead of the rest."""

    name: str
    files: dict[str, str]
    key_ids: dict[str, str]
    fleet_state: FleetState
    restored: list[str]


class Revocation(TypedDict):
    label: str
    date: str


# By the first digits of each key's digest.
Revocations = dict[str, Revocation]


class RevokedFile(TypedDict):
    format_version: int
    keys: Revocations


class FleetGatewayView(TypedDict):
    """A fleet gateway as it is now. One that is not deployed has no state, and routes to no host."""

    state: GatewayState | None
    ca: str
    # The names of the servers in its haproxy.cfg, which outlast the loss of gateway.json.
    routed: list[str]
    # Host -> the served names for which it passes the health check. None if HAProxy could not be asked.
    healthy: dict[str, list[str]] | None
    # Host -> what a failed health check of it met.
    failures: dict[str, str]
    refusals: list[TeamUsage]
    # Backend -> how many requests it has turned away for being full.
    rejected: dict[str, int]
    # How many of its refusals had broken an engine.
    harmful_requests: int
    # Host -> the run that has reserved it. They are asked only when hosts are about to leave.
    reserved: dict[str, Holder]
    holds_floating_address: bool
    # The peers that it has no connection to.
    lost_peers: list[str]
    problems: list[str]


class Serving(TypedDict):
    """What a host's own gateway serves now."""

    # Served name -> the state of its service.
    offered: dict[str, State]
    # None if HAProxy could not be asked, as for a login without root.
    healthy: list[str] | None


class ServingAnswer(TypedDict):
    fleet: FleetGatewayView
    own: Serving
    reservation: Holder | None


class OpenedPort(TypedDict):
    firewall: str
    port: int
    zone: str
    permanent: bool


class FirewallRecord(TypedDict):
    format_version: int
    opened: list[OpenedPort]


class NameFinding(TypedDict, total=False):
    """An entry of names.json: how DNS spells the name, or else the addresses that it has without DNS."""

    dns_name: str
    family: str
    addresses: list[str]
