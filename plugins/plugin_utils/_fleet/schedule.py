"""A rollout across the fleet: its batches, what to count before each, and what the operator should know of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from ...module_utils._contracts.deployment import Cover, HostPlan, Leaver, Watch
from ...module_utils._contracts.record import State
from ...module_utils._contracts.survey import Failure
from ...module_utils._system.haproxy import route_names
from .._gateway.members import served_names
from .batches import rollout_batches
from .forecast import Forecast, InventoryNames
from .fronts import Front

# Without a fleet gateway to ask, this many hosts of each model are.
MOST_WITNESSES = 5


@dataclass
class Schedule:
    # Hosts whose replicas that are down must come back before any batch.
    repair_first: list[str] = field(default_factory=list)
    batches: list[list[str]] = field(default_factory=list)
    # One for each batch.
    watches: list[Watch] = field(default_factory=list)
    # These three by host.
    covers: dict[str, Cover] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    refusals: dict[str, Failure] = field(default_factory=dict)
    # Whether some batch would find too little healthy, as things are.
    falls_short: bool = False


def schedule_rollout(
    plans: Mapping[str, HostPlan],
    fronts: Sequence[Front],
    unplanned: Sequence[str],
    names_of: InventoryNames,
    with_keys: bool,
) -> Schedule:
    """``unplanned`` are the fleet's other hosts, such as those outside --limit."""
    schedule = _play_through(plans, fronts, Forecast(plans, fronts, unplanned, names_of))
    if schedule.falls_short:
        forecast = Forecast(plans, fronts, unplanned, names_of)
        if repaired := forecast.repair():
            schedule = replace(_play_through(plans, fronts, forecast), repair_first=repaired)
    for host, code, text in reversed([refusal for front in fronts for refusal in front.refusals(with_keys)]):
        schedule.refusals[host] = {"code": code, "text": text}
    return schedule


def _play_through(plans: Mapping[str, HostPlan], fronts: Sequence[Front], forecast: Forecast) -> Schedule:
    schedule = Schedule()
    # New hosts are otherwise added at the end, all at once.
    needs_relief = any(planned.get("interrupts") for planned in plans.values())
    done: dict[str, None] = {}

    def look_at(batch: list[str]) -> None:
        for host in batch:
            _announce(host, plans, forecast, schedule)
        watch = _watch(batch, plans, forecast, done)
        for front in fronts:
            watch["dismissed"][front.name] = front.dismissed
            if hosts := [
                host for host in batch if front.is_outdated_by(host) or (needs_relief and front.can_take_in(host))
            ]:
                watch["reroute"][front.name] = hosts
        schedule.watches.append(watch)
        done.update(dict.fromkeys(batch))

    if plans:
        schedule.batches = rollout_batches(plans, next(iter(plans.values()))["max_unavailable"], forecast, look_at)
    return schedule


def _announce(host: str, plans: Mapping[str, HostPlan], forecast: Forecast, schedule: Schedule) -> None:
    planned, notes = plans[host], schedule.notes.setdefault(host, [])
    shortages, gaps = forecast.shortages(host), forecast.gaps(host)
    schedule.covers[host], covered = _cover(planned, gaps, forecast.fleet in forecast.capacities_of(host), notes)
    if not shortages or planned.get("allow_downtime"):
        notes += [
            f"No other host serves {name}, so its clients will get errors while this one changes."
            for name in gaps
            if name not in covered
        ]
        return
    schedule.falls_short = True
    for shortage in shortages:
        if shortage.name in gaps:
            notes.append(f"The run will stop before this host if by then {shortage}.")
        elif shortage.name not in _kept_or_given_up(planned) and all(other in plans for other in shortage.others):
            text = (
                f"{shortage.name} moves to {', '.join(shortage.others)}, and no order of the hosts keeps it served. "
                "Move one model at a time, or set vllm_allow_downtime: true."
            )
            schedule.refusals.setdefault(host, {"code": "downtime", "text": text})


def _cover(planned: HostPlan, gaps: list[str], is_exposed: bool, notes: list[str]) -> tuple[Cover, list[str]]:
    """With the names that it keeps served. Where a fleet gateway has other hosts, a plain restart is quicker."""
    cover, covered = Cover(overlaps={}, holds=[]), []
    for name, service in plan["services"].items() if (plan := planned.get("plan")) else ():
        names = [own for own in route_names(service) if own in planned["serving"]["offered"]]
        is_alone, listener = not set(gaps).isdisjoint(names), planned["listener"]
        if not (names and (is_alone or is_exposed) and name in planned["overlaps"] | planned["cannot_overlap"]):
            continue
        if is_alone and listener["overflow"] == "queue" and listener["queue_length"] != 0:
            cover["holds"].append(name)
        if name in planned["overlaps"]:
            cover["overlaps"][name] = planned["overlaps"][name]
            outlook = "a temporary one, for which there is memory, serves meanwhile."
        elif name in cover["holds"]:
            outlook = (
                f"{planned['cannot_overlap'][name]}. So the gateway holds its requests meanwhile, and fails those that "
                f"have waited for {listener['queue_timeout']} seconds (vllm_queue_timeout)."
            )
        else:
            outlook = f"{planned['cannot_overlap'][name]}. So there will be a gap on this host."
        notes.append(f"The service {name} restarts its last replica here, and {outlook}")
        covered += names if not planned["moves"] and name in (*cover["overlaps"], *cover["holds"]) else []
    return cover, covered


def _kept_or_given_up(planned: HostPlan) -> list[str]:
    member = planned["outcome"]["member"] if "outcome" in planned else None
    return [*served_names(member), *planned["outcome"]["gives_up"]] if member else planned.get("interrupts", [])


def _watch(batch: list[str], plans: Mapping[str, HostPlan], forecast: Forecast, done: dict[str, None]) -> Watch:
    guarded = [host for host in batch if plans[host].get("interrupts") and not plans[host].get("allow_downtime")]
    leaving = {host: forecast.leaver(host) for host in guarded}
    gateways = {capacity.gateway for host in guarded for capacity in forecast.capacities_of(host)}
    exposed = [host for host in guarded if forecast.fleet in forecast.capacities_of(host)]
    witnesses: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for host in exposed for name in leaving[host]["names"] or ()):
        hosts, healthy = forecast.fleet.hosts.get(name, {}), forecast.fleet.healthy.get(name, set())
        # Those that this run has just proved are the likeliest to be healthy.
        likely = chain(
            (host for host in reversed(done) if host in healthy), (host for host in hosts if host in healthy), hosts
        )
        others = list(islice(_distinct(host for host in likely if host not in leaving), MOST_WITNESSES))
        own = [host for host in exposed if name in plans[host]["interrupts"]]
        for host in (*others, *own[:MOST_WITNESSES]) if others or len(own) > 1 else ():
            witnesses.setdefault(host, []).append(name)
    asked = sorted(filter(None, gateways))
    return {"leaving": leaving, "gateways": asked, "dismissed": {}, "witnesses": witnesses, "reroute": {}}


def unscheduled_watch(
    leaving: Mapping[str, list[str]], returns: bool, gateways: list[str], others: Mapping[str, Mapping[str, State]]
) -> Watch:
    """``leaving`` has the served names that each host will be without, and ``others`` those of the fleet's rest."""
    witnesses: dict[str, list[str]] = {}
    for name in () if gateways else {name: None for names in leaving.values() for name in names}:
        staying = sorted(
            (host for host in others if name in others[host]), key=lambda host: others[host][name] != "present"
        )
        going = [host for host in leaving if name in leaving[host]]
        for host in (*staying[:MOST_WITNESSES], *going[:MOST_WITNESSES]) if staying else ():
            witnesses.setdefault(host, []).append(name)
    leavers: dict[str, Leaver] = {
        host: {"names": names if returns else None, "returns_with": names if returns else [], "former_name": None}
        for host, names in leaving.items()
    }
    return {"leaving": leavers, "gateways": gateways, "dismissed": {}, "witnesses": witnesses, "reroute": {}}


def _distinct(hosts: Iterable[str]) -> Iterable[str]:
    seen = set()
    for host in hosts:
        if host not in seen:
            seen.add(host)
            yield host
