"""gateway.json: what a gateway was set up with, less its secrets."""

from __future__ import annotations

from typing import Literal, TypedDict

from .interface import Api

FORMAT_VERSION = 1


class Listener(TypedDict):
    bind_address: str
    port: int
    tls: bool
    key_ids: dict[str, str]
    allow_no_keys: bool
    overflow: Literal["queue", "reject"]
    queue_length: int | None
    queue_timeout: int
    max_request_size: int | None
    open_firewall: bool
    metrics_bind_address: str
    metrics_port: int | None


class Offer(TypedDict):
    """One service of a host."""

    served_names: list[str]
    api: Api
    max_model_len: int
    max_requests: int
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
    hosts: str
    members: dict[str, Member]


class GatewayState(FleetState):
    format_version: int
    listener: Listener
    size_limit: int
