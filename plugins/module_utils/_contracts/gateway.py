"""What a gateway is set up with. gateway.json records it, less its secrets, beside its ports and names."""

from __future__ import annotations

from typing import Literal, TypedDict

from .interface import Api

FORMAT_VERSION = 1
FIREWALL_FORMAT_VERSION = 1
# Lines that are added to one of the gateway's own sections; or whole sections of the operator's.
ExtraPlace = Literal["global", "defaults", "frontend", "backend", "sections"]
# vllm_gateway_extra_config, as extra.json stores it.
ExtraConfig = dict[ExtraPlace, list[str]]
# Beside haproxy.cfg, so that a run that does not read the variable can put the same lines in again.
EXTRA_FILE = "extra.json"


class _Customised(TypedDict, total=False):
    # A short digest of vllm_gateway_extra_config, where that is set.
    extra_config_id: str


class Listener(_Customised):
    bind_address: str
    port: int
    tls: bool
    # A key's label -> the first digits of its digest.
    key_ids: dict[str, str]
    allow_no_keys: bool
    overflow: Literal["queue", "reject"]
    queue_length: int | None
    queue_timeout: int
    max_request_size: int | None
    open_firewall: bool
    metrics_bind_address: str
    metrics_port: int | None


class _OfferedRoutes(TypedDict, total=False):
    """Release 0.1.0 did not record these, and meant vLLM's."""

    routes: list[str]


class Offer(_OfferedRoutes):
    """One service of a host."""

    served_names: list[str]
    api: Api
    max_model_len: int
    max_requests: int
    # Its cores, weighted by their speed. A fleet gateway shares requests out in proportion to this.
    compute: int


class Member(TypedDict):
    """One host behind a fleet gateway."""

    address: str
    certificate_name: str
    listener: Listener
    offers: list[Offer]


class FleetState(TypedDict, total=False):
    """Only a fleet gateway has these."""

    has_ca: bool
    # The inventory pattern of the hosts behind it.
    hosts: str
    members: dict[str, Member]


class GatewayState(FleetState):
    format_version: int
    listener: Listener
    size_limit: int


class Installation(TypedDict):
    """The options of the module that sets a gateway up."""

    name: str
    # A file that is None stays as it is on the host.
    files: dict[str, str | None]
    unit: str
    firewall_ports: list[int]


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
