"""The addresses and ports at which a gateway is reached."""

from __future__ import annotations

from ipaddress import ip_address

from .._contracts.gateway import Listener
from .files import AUTHORITIES, PINNED


def is_loopback(listener: Listener) -> bool:
    return ip_address(listener["bind_address"]).is_loopback


def is_wildcard(listener: Listener) -> bool:
    return ip_address(listener["bind_address"]).is_unspecified


def trusted_by(listener: Listener) -> str:
    """The file by which a fleet gateway verifies that host."""
    return PINNED if "own_certificate" in listener else AUTHORITIES


def sockets(listener: Listener) -> dict[str, tuple[str, int]]:
    """The setting that names a port -> the address and that port."""
    found = {"port": (listener["bind_address"], listener["port"])}
    if listener["metrics_port"]:
        found["metrics_port"] = (listener["metrics_bind_address"], listener["metrics_port"])
    return found


def ports(listener: Listener) -> set[int]:
    return {port for _address, port in sockets(listener).values()}


def reachable_address(bind_address: str, machine_address: str) -> str:
    """A socket that listens on every interface is reached at its machine's address."""
    return machine_address if ip_address(bind_address).is_unspecified else bind_address


def host_and_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def url_at(listener: Listener, address: str) -> str:
    return f"{'https' if listener['tls'] else 'http'}://{host_and_port(address, listener['port'])}"


def url_of(listener: Listener, machine_address: str = "127.0.0.1") -> str:
    """By default, as the gateway's own machine reaches it."""
    return url_at(listener, reachable_address(listener["bind_address"], machine_address))
