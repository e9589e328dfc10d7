"""What would make a gateway unsafe or unable to start, found before anything changes."""

from __future__ import annotations

import re
import ssl
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._service import paths
from .members import Member
from .settings import GatewaySettings, Listener

Problems = Iterator[tuple[str, str]]
WILDCARDS = ("0.0.0.0", "::")


def listener_problems(name: str, settings: GatewaySettings, survey: dict[str, Any]) -> Problems:
    listener = settings.listener()
    if not (listener.is_loopback or listener.key_ids or listener.allow_no_keys):
        text = f"The gateway would listen on {listener.bind_address} with no key, open to anyone who can reach it."
        yield "no_api_keys", f"{text} Set vllm_api_keys, or vllm_allow_no_keys: true."
    prefix = "vllm_" if name == paths.HOST_GATEWAY else "vllm_gateway_"
    others = [Listener(**state["listener"]) for other, state in survey["gateways"].items() if state and other != name]
    for setting, (address, port) in listener.sockets().items():
        if any(port in other.ports() for other in others):
            yield "port_in_use", f"This host's other gateway has port {port}. Set {prefix}{setting} to another."
        elif any(_collides(address, port, other) for other in survey["listeners"]):
            yield (
                "port_in_use",
                f"Another process listens on port {port}. Stop it, or set {prefix}{setting} to another.",
            )
    if settings.tls_key and not _is_a_pair(settings):
        yield "tls", "vllm_tls_key is not the key of vllm_tls_certificate's first certificate. Give a matching pair."


def member_problems(gateway: str, listener: Listener, has_ca: bool, members: Mapping[str, Member]) -> Problems:
    for name, member in members.items():
        theirs = member.listener
        if theirs.is_loopback and name != gateway:
            yield (
                "unreachable_host",
                f"{name} listens on {theirs.bind_address} alone. Set its vllm_bind_address to 0.0.0.0.",
            )
        for setting, (_address, port) in listener.sockets().items():
            if name == gateway and port in theirs.ports():
                yield "port_in_use", f"Both of its gateways want port {port}. Set vllm_gateway_{setting} to another."
        if theirs.tls and not has_ca:
            yield (
                "tls",
                f"{name} uses TLS. Set vllm_gateway_ca to the certificate of the authority that signed its own.",
            )
        names = (member.address, member.certificate_name) if theirs.tls else (member.address,)
        if odd := next((text for text in names if not re.fullmatch(r"[\w.:%\[\]-]+", text, re.ASCII)), None):
            yield "host_name", f"{name} would be reached as {odd!r}. Set its vllm_advertise_address to a DNS name."
        if theirs.key_ids and not listener.key_ids:
            yield "api_keys", f"{name} wants a key, and this gateway takes none. Give both the same vllm_api_keys."


def key_problems(listener: Listener, members: Mapping[str, Member]) -> Problems:
    """A client's key is passed on, so each host must know every key of the gateway."""
    for name, member in members.items():
        theirs = set(member.listener.key_ids.values())
        unknown = [label for label, key_id in listener.key_ids.items() if theirs and key_id not in theirs]
        if unknown:
            yield "api_keys", f"{name} lacks this gateway's key {unknown[0]}. Give both the same vllm_api_keys."


def _collides(address: str, port: int, other: dict[str, Any]) -> bool:
    overlaps = address in WILDCARDS or other["address"] in (*WILDCARDS, address)
    return bool(other["port"] == port and overlaps and other["ours"] != paths.GATEWAY_USER)


def _is_a_pair(settings: GatewaySettings) -> bool:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(f"{settings.tls_certificate}\n{settings.tls_key}\n")
        file.flush()
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file.name, password="")
        except ssl.SSLError:
            return False
    return True
