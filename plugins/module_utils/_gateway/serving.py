"""What a host's gateways find healthy now. Reads only."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

from .._base import paths
from .._base.errors import OperatorError
from .._base.reservation import URL_PATH
from .._contracts.deployment import Leaver
from .._contracts.gateway import FleetGatewayView, GatewayState, Member, Serving
from .._contracts.record import Holder, Record, States
from .._system import systemd
from .._system.endpoint import Endpoint
from .._system.haproxy import ANNOUNCE, Haproxy, Row, backend_name, fleet_backend_name, identifier, is_up, route_names
from .._system.metrics import Metrics
from .._system.team_usage import harmful_requests, usage_in
from . import files, floating
from .listener import trusted_by, url_at

# A host that has just been put back is seen within two checks. The rest is for a busy machine.
PATIENCE_SECONDS = 15
# One more than a message names.
HOSTS_OF_A_KIND = 6
HOSTS_AT_ONCE = 16


def host_serving(record: Record | None, states: States) -> Serving:
    services = record["plan"]["services"] if record else {}
    offered = {name: states.get(service, "present") for service in services for name in route_names(services[service])}
    try:
        rows = Haproxy(paths.HOST_GATEWAY).rows()
    except (OperatorError, OSError):
        return {"offered": offered, "healthy": None}
    up = {row["pxname"] for row in rows if row["svname"] != "BACKEND" and is_up(row)}
    withdrawn = {row["svname"] for row in rows if row["pxname"] == ANNOUNCE and row["status"].startswith("MAINT")}
    serving = (services[name] for name in services if backend_name(name) in up and name not in withdrawn)
    return {"offered": offered, "healthy": [name for service in serving for name in route_names(service)]}


def fleet_view_for(leaving: Mapping[str, Leaver], dismissed: Collection[str]) -> FleetGatewayView:
    """Waits a little for each model of the ``leaving`` hosts to be healthy on another."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        view = narrowed(fleet_view(), leaving, dismissed)
        members = view["state"]["members"] if view["state"] else {}
        staying = {host: member for host, member in members.items() if host not in leaving}
        with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
            holders = dict(zip(staying, pool.map(_reservation_of, staying.values())))
        view["reserved"] = {host: holder for host, holder in holders.items() if holder}
        if view["reserved"] or not _lacks_a_relief(view, leaving) or time.monotonic() > deadline:
            return view
        time.sleep(0.5)


def _reservation_of(member: Member) -> Holder | None:
    """Through its gateway, since the run's inventory may be a slice that lacks the host."""
    listener = member["listener"]
    url, trusted = url_at(listener, member["address"]), paths.ETC / paths.FLEET_GATEWAY / trusted_by(listener)
    status, text = Endpoint(url, None, str(trusted), member["certificate_name"]).request(URL_PATH, timeout=3)
    holder: Holder | None = json.loads(text) if status == 200 else None
    return holder


def narrowed(view: FleetGatewayView, leaving: Mapping[str, Leaver], dismissed: Collection[str]) -> FleetGatewayView:
    """The leaving hosts, and a few of each model's others. The whole fleet before each batch would be quadratic."""
    state, healthy = view["state"], view["healthy"]
    if state is None or healthy is None:
        return view
    going = {leaver["former_name"] or host for host, leaver in leaving.items()}
    seen: Counter[tuple[str, str, bool]] = Counter()
    members = {}
    for host, member in state["members"].items():
        offered = ((name, offer["state"]) for offer in member["offers"] for name in route_names(offer))
        kinds = [] if host in going else [(name, its_state, name in healthy[host]) for name, its_state in offered]
        if host not in dismissed and (host in going or any(seen[kind] < HOSTS_OF_A_KIND for kind in kinds)):
            members[host] = member
            seen.update(kinds)
    few = {host: healthy[host] for host in members}
    return {**view, "state": {**state, "members": members}, "healthy": few, "routed": [], "failures": {}}


def fleet_view() -> FleetGatewayView:
    name = paths.FLEET_GATEWAY
    view: FleetGatewayView = {
        "state": None,
        "ca": files.read_file(name, files.AUTHORITIES),
        "routed": files.routed_hosts(),
        "healthy": None,
        "failures": {},
        "refusals": [],
        "rejected": {},
        "harmful_requests": 0,
        "reserved": {},
        "holds_floating_address": False,
        "lost_peers": [],
        "problems": [],
    }
    try:
        view["state"] = state = files.read_state(name)
        if state:
            view["problems"] += stopped_units(name)
            rows = Haproxy(name).rows()
            view["healthy"], view["failures"] = _health(state, rows)
            view["rejected"] = {row["pxname"]: int(row["dreq"]) for row in rows if row["dreq"] not in ("", "0")}
            if "peer" in state:
                connected = Haproxy(name).connected_peers()
                view["lost_peers"] = [peer for peer in state["peers"] if identifier(peer) not in connected]
                view["holds_floating_address"] = floating.holds(state)
            page = Metrics(Haproxy(name).refusals())
            view["refusals"], view["harmful_requests"] = usage_in(page), harmful_requests(page)
    except OperatorError as error:
        view["problems"].append(error.text)
    except PermissionError:
        pass  # a plan needs no root
    return view


def stopped_units(gateway: str) -> list[str]:
    units = (unit for unit in paths.gateway_units(gateway) if not unit.endswith("-relief.service"))
    stopped = (unit for unit in units if (paths.UNITS / unit).exists() and not systemd.is_active(unit))
    return [f"{unit} is not running. Run deploy." for unit in stopped]


def _health(state: GatewayState, rows: list[Row]) -> tuple[dict[str, list[str]], dict[str, str]]:
    by_place = {(row["pxname"], row["svname"]): row for row in rows}
    healthy: dict[str, list[str]] = {host: [] for host in state["members"]}
    failures = {}
    for host, member in state["members"].items():
        for offer in member["offers"]:
            places = ((fleet_backend_name(name), identifier(host)) for name in route_names(offer))
            row = next((by_place[place] for place in places if place in by_place), None)
            if row and is_up(row):
                healthy[host] += route_names(offer)
            elif row and offer["state"] == "present":
                failures[host] = row.get("last_chk") or row.get("check_desc") or row["status"]
    return healthy, failures


def _lacks_a_relief(view: FleetGatewayView, leaving: Mapping[str, Leaver]) -> bool:
    if not view["state"] or not view["healthy"]:
        return False
    going = {leaver["former_name"] or host: leaver for host, leaver in leaving.items()}
    members = view["state"]["members"]
    needed = {name for host in going.keys() & members for name in going[host]["names"] or view["healthy"][host]}
    staying = members.keys() - going.keys()
    offered = {name for host in staying for offer in members[host]["offers"] for name in route_names(offer)}
    return bool((needed & offered) - {name for host in staying for name in view["healthy"][host]})
