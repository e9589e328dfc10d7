"""The fleet gateways that share their tables, and the address that floats among them."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Mapping
from ipaddress import ip_address, ip_interface

from ...module_utils._base import paths
from ...module_utils._contracts.gateway import FleetState, Floating, Listener, Peer
from ...module_utils._contracts.survey import OwnAddress
from ...module_utils._gateway import files
from ...module_utils._gateway.listener import is_loopback, is_wildcard
from ...module_utils._system.haproxy import identifier
from .._base.refusal import Refusal
from .._base.templates import ROLES, render

CHECK_SCRIPT = "answers.py"


def place_of(floating: str, listener: Listener, addresses: list[OwnAddress]) -> tuple[Floating, str]:
    """Where the floating address goes, and the machine's own address there."""
    wanted, variable = ip_address(floating), f"vllm_gateway_floating_address is {floating}"
    if not is_wildcard(listener) or wanted.version > ip_address(listener["bind_address"]).version:
        raise Refusal(
            "floating_address",
            f"{variable}, and the gateway listens on {listener['bind_address']}. "
            f"Set vllm_gateway_bind_address to {'::' if wanted.version == 6 else '0.0.0.0'}.",
        )
    networks = [(own, ip_interface(f"{own['address']}/{own['prefix']}").network) for own in addresses]
    # keepalived adds it as a network of one address.
    for own, network in (pair for pair in networks if wanted in pair[1] and pair[1].num_addresses > 1):
        if wanted in (ip_address(own["address"]), network.network_address, network.broadcast_address):
            raise Refusal("floating_address", f"{variable}, which {own['interface']} uses. Choose a free address.")
        return {"address": floating, "interface": own["interface"]}, own["address"]
    listed = ", ".join(str(network) for _own, network in networks) or "none that the command ip shows"
    raise Refusal("floating_address", f"{variable}. Choose a free address in one of this machine's networks: {listed}.")


def peer_address(listener: Listener, known_as: str, addresses: list[OwnAddress]) -> str | None:
    """Never a name, since HAProxy would not start while DNS is down. None if others could not reach it."""
    if not is_wildcard(listener):
        return None if is_loopback(listener) else listener["bind_address"]
    own = [found["address"] for found in addresses]
    return known_as if known_as in own else next(iter(own), None)


def peers_of(
    own: Peer, recorded: Mapping[str, Peer], checked: Mapping[str, Peer | None], dismissed: Collection[str]
) -> dict[str, Peer]:
    """``checked`` has the gateways that the run has reached. As with hosts, one that it has not seen stays."""
    addresses = {peer["address"] for peer in (own, *checked.values()) if peer}
    known = {name: peer for name, peer in recorded.items() if peer["address"] not in addresses} | dict(checked)
    return {
        name: peer
        for name, peer in sorted(known.items())
        if peer and name not in dismissed and peer["address"] != own["address"]
        if peer["hosts"] == own["hosts"] or (own["floating"] and peer["floating"] == own["floating"])
    }


def peer_section(state: FleetState, listener: Listener) -> dict[str, object] | None:
    """For the template. None for a gateway that is alone."""
    if "peer" not in state:
        return None
    own = state["peer"]
    # An address from DHCP may be gone at the next boot, and must not keep the gateway from starting.
    everywhere = "::" if ":" in own["address"] else "0.0.0.0"
    return {
        "name": identifier(own["name"]),
        "bind": f"{everywhere if is_wildcard(listener) else own['address']}:{own['port']}",
        "tls": f"ssl crt {files.PEER_KEY} ca-file {files.PEERS} verify required",
        "others": {identifier(peer["name"]): peer for peer in state["peers"].values()},
    }


def peer_files(state: FleetState) -> dict[str, str]:
    """All but the key. It trusts its own certificate too, for the worker that hands its tables on at a reload."""
    if "peer" not in state:
        return {}
    own, peers = state["peer"], state["peers"].values()
    texts = {files.PEERS: "".join(peer["certificate"] for peer in (own, *peers))}
    if "floating" in state:
        texts[CHECK_SCRIPT] = (ROLES / "vllm_gateway/files" / CHECK_SCRIPT).read_text(encoding="utf-8")
        texts[files.KEEPALIVED] = render(
            "vllm_gateway",
            "keepalived.conf.j2",
            floating=state["floating"],
            own=own,
            others=[peer for peer in peers if peer["floating"] == own["floating"]],
            router_id=zlib.crc32(state["floating"]["address"].encode()) % 255 + 1,
            user=paths.GATEWAY_USER,
            script=paths.ETC / paths.FLEET_GATEWAY / CHECK_SCRIPT,
            run=paths.gateway_sockets(paths.FLEET_GATEWAY),
        )
    return texts


def floating_units(state: FleetState) -> dict[str, str]:
    if "floating" not in state:
        return {}
    config, gateway = paths.ETC / paths.FLEET_GATEWAY / files.KEEPALIVED, paths.gateway_unit(paths.FLEET_GATEWAY)
    return {
        paths.FLOATING_UNIT: render("vllm_gateway", "floating-address.service.j2", config=config, gateway_unit=gateway)
    }


def floating_address(state: FleetState | None) -> str | None:
    return state["floating"]["address"] if state and "floating" in state else None
