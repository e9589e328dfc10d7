"""Runs keepalived for a fleet gateway's floating address. No change to it moves the address."""

from __future__ import annotations

import socket
import time

from .._base import paths
from .._base.errors import OperatorError
from .._base.system import delete
from .._contracts.gateway import GatewayState
from .._system import systemd
from .._system.network import own_addresses

# keepalived takes the address after three silent adverts, once its check of HAProxy has passed.
SETTLING_SECONDS, PATIENCE_SECONDS = 6, 20


def is_due(state: GatewayState) -> bool:
    if "floating" not in state:
        return False
    unit = systemd.show(paths.FLOATING_UNIT)
    return (unit["ActiveState"], unit["UnitFileState"]) != ("active", "enabled")


def holds(state: GatewayState) -> bool:
    """Not while it only keeps the address on its loopback, in a hand-over."""
    return "floating" in state and any(
        own["address"] == state["floating"]["address"] and own["interface"] != "lo" for own in own_addresses()
    )


def converge(state: GatewayState, has_new_config: bool) -> None:
    """Call it once the gateway has been proved, since it may then get clients."""
    if "floating" not in state:
        remove()
        return
    if not systemd.is_active(paths.FLOATING_UNIT):
        _start(state)
    elif has_new_config:
        systemd.control("reload", paths.FLOATING_UNIT)
    systemd.set_enabled(paths.FLOATING_UNIT, True)


def remove() -> None:
    if (paths.UNITS / paths.FLOATING_UNIT).exists():
        systemd.retire(paths.FLOATING_UNIT)
        delete(paths.UNITS / paths.FLOATING_UNIT)
        systemd.control("daemon-reload")


def _start(state: GatewayState) -> None:
    address, port = state["floating"]["address"], state["listener"]["port"]
    is_elsewhere = not holds(state) and _accepts(address, port)
    systemd.start(paths.FLOATING_UNIT)
    started = time.monotonic()
    while time.monotonic() < started + PATIENCE_SECONDS:
        if is_elsewhere and holds(state):
            systemd.retire(paths.FLOATING_UNIT)
            raise OperatorError(
                f"Another machine has {address}, and keepalived hears nothing from it, so it was stopped here. Deploy "
                "the gateways in one run, and let VRRP (IP protocol 112) pass between them; or choose a free address."
            )
        has_settled = time.monotonic() > started + SETTLING_SECONDS * is_elsewhere
        if has_settled and systemd.is_active(paths.FLOATING_UNIT) and _accepts(address, port):
            return
        time.sleep(0.1)
    journal = systemd.journal(paths.FLOATING_UNIT, lines=15)
    raise OperatorError(f"keepalived was started, but no gateway answers at {address}.", journal=journal)


def _accepts(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), 1).close()
    except OSError:
        return False
    return True
