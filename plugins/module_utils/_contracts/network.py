"""What a gateway's host remembers of its surroundings: the ports that it opened, and how its members' names resolve."""

from __future__ import annotations

from typing import TypedDict

FIREWALL_FORMAT_VERSION = 1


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
