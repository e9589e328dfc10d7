"""Takes the clients off a fleet gateway without cutting a request, also while it holds the floating address.

A TCP connection cannot follow the address to another machine. So the old holder keeps the address on its loopback,
where nobody finds it, and the new holder passes on the packets of every connection that it does not know.
"""

from __future__ import annotations

import shutil
import time

from .._base import paths
from .._base.errors import OperatorError
from .._base.job import Progress
from .._base.system import SEARCH_PATH, attempt, run
from .._contracts.gateway import GatewayState
from .._system import network, systemd
from .._system.haproxy import Haproxy
from . import files, floating

UNIT, TABLE = "cpuserve-handover.service", "cpuserve_handover"
# How long the rules outlast vllm_drain_timeout if no run removes them.
SPARE_SECONDS = 120
# keepalived announces the address every five seconds. A load balancer commonly needs up to three checks of ten.
MOVE_SECONDS, NOTICE_SECONDS = 7, 30


def successors(state: GatewayState) -> list[str]:
    """The peers that can take its clients."""
    return [name for name, peer in state.get("peers", {}).items() if peer["floating"] == state["peer"]["floating"]]


def require_means(state: GatewayState) -> None:
    lacks_nft = "floating" in state and not shutil.which("nft", path=SEARCH_PATH)
    if lacks_nft or not (paths.ETC / paths.FLEET_GATEWAY / files.LEAVING).exists():
        lack = "nftables is not installed" if lacks_nft else "an earlier release has set it up"
        raise OperatorError(f"The fleet gateway cannot hand its clients over, because {lack}. Run deploy first.")


def forward_to(holder: str, drain_timeout: int) -> None:
    """On each gateway that may get the address. ``holder`` is the own address of the one that gives it up."""
    state = files.read_state(paths.FLEET_GATEWAY)
    if not (state and "floating" in state):
        return
    address, interface = state["floating"]["address"], state["floating"]["interface"]
    family = "ip6" if ":" in address else "ip"
    # Only the listening socket has a wildcard address, so the match finds what belongs to no connection here.
    unknown = f"{family} daddr {address} tcp dport {state['listener']['port']} tcp flags & syn == 0 socket wildcard 1"
    _undo_later(drain_timeout, [f"nft delete table {family} {TABLE}"])
    # Ahead of connection tracking, to which a firewall would leave those packets as invalid.
    _add_rule(family, "prerouting priority raw", f'{unknown} dup to {holder} device "{interface}" drop')


def end() -> None:
    attempt(["systemctl", "stop", UNIT])


def withdraw(state: GatewayState, drain_timeout: int, progress: Progress) -> list[str]:
    """Returns once its clients have gone, with any warning. The caller then stops it."""
    require_means(state)
    holds = floating.holds(state)
    try:
        if holds:
            _keep_address(state, drain_timeout)
        Haproxy(paths.FLEET_GATEWAY).set_map(files.LEAVING, {"leaving": "yes"})
        if "floating" in state:
            systemd.control("stop", paths.FLOATING_UNIT)
        deadline = time.monotonic() + drain_timeout
        progress("waiting for new clients to go to another gateway")
        time.sleep(MOVE_SECONDS * holds if "floating" in state else NOTICE_SECONDS)
        while busy := network.connections_at(state["listener"]["port"]):
            if time.monotonic() > deadline:
                return [f"The fleet gateway still had {busy} connection(s) after vllm_drain_timeout."]
            progress(f"the fleet gateway is draining {busy} connection(s)")
            time.sleep(0.2)
        return []
    finally:
        end()


def _keep_address(state: GatewayState, drain_timeout: int) -> None:
    address, own = state["floating"]["address"], state["peer"]["address"]
    is_ipv4 = ":" not in address
    place = f"{address}/{32 if is_ipv4 else 128} dev lo"
    _undo_later(drain_timeout, [f"ip address delete {place}", f"nft delete table arp {TABLE}"])
    run(["ip", "address", "add", *place.split(), "scope", "host"], f"{address} could not be put on the loopback.")
    if is_ipv4:
        # Unlike IPv6's neighbour discovery, ARP speaks for the addresses of every interface.
        _add_rule("arp", "output priority filter", f"arp saddr ip {address} arp saddr ip set {own}")


def _undo_later(drain_timeout: int, commands: list[str]) -> None:
    """systemd runs them when the hand-over ends, or else when its time is up, whatever becomes of this process."""
    end()
    undoing = [f"--property=ExecStopPost=-{command}" for command in commands]
    unit = ["--collect", f"--unit={UNIT}", "--description=The hand-over of the floating address", *undoing]
    run(["systemd-run", *unit, "sleep", str(drain_timeout + SPARE_SECONDS)], f"{UNIT} could not be started.")


def _add_rule(family: str, hook: str, rule: str) -> None:
    table = f"table {family} {TABLE} {{ chain packets {{ type filter hook {hook}; {rule}; }}; }}"
    try:
        run(["nft", table], "nft could not add the rule that keeps connections alive while the floating address moves.")
    except OperatorError:
        end()
        raise
