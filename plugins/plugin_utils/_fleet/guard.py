"""Decides, from what hosts and gateways have just said, whether a batch may go ahead."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...module_utils._base.errors import OperatorError
from ...module_utils._base.reservation import describe
from ...module_utils._contracts.deployment import Watch
from ...module_utils._contracts.gateway import ServingAnswer
from ...module_utils._contracts.record import Holder, States
from .capacity import Capacity

OVERRIDE = "or set vllm_allow_downtime: true"


def awaited_runs(
    watch: Watch, answers: Mapping[str, ServingAnswer], run: str, taken: Mapping[str, Holder]
) -> dict[str, Holder]:
    """Host -> the other run whose reservation of it is in the way. It raises if no wait could help.

    A host that could not be asked has no entry in ``answers``. ``taken`` has the leaving hosts that other runs hold.
    """
    seen = {host: holder for answer in answers.values() for host, holder in answer["fleet"]["reserved"].items()}
    seen |= {host: holder for host, answer in answers.items() if (holder := answer["reservation"])}
    reserved = {host: holder for host, holder in seen.items() if holder["run"] != run and host not in watch["leaving"]}
    awaited, shortages = dict(taken), []
    for capacity in _capacities(watch, answers):
        for healthy in capacity.healthy.values():
            healthy.difference_update(reserved)
        for shortage in capacity.shortages(watch["leaving"]):
            in_the_way = {host: reserved[host] for host in shortage.others if host in reserved}
            awaited |= in_the_way
            shortages += [] if in_the_way else [shortage]
    if shortages and not taken:
        raise OperatorError(
            f"The run stops before {', '.join(watch['leaving'])}, because {'; and '.join(map(str, shortages))}. "
            f"Bring the others back and run again, remove those that are gone for good, {OVERRIDE}."
        )
    return awaited


def _capacities(watch: Watch, answers: Mapping[str, ServingAnswer]) -> Iterator[Capacity]:
    renamed = {old: host for host, leaver in watch["leaving"].items() if (old := leaver["former_name"])}
    is_removal = all(leaver["names"] is None for leaver in watch["leaving"].values())
    views = {gateway: answers[gateway]["fleet"] for gateway in watch["gateways"] if gateway in answers}
    known = [Capacity.behind(name, view, renamed) for name, view in views.items() if view["healthy"] is not None]
    yield from known
    for gateway in watch["gateways"]:
        view = views.get(gateway)
        is_bare = view and not (view["state"] or view["routed"])
        is_covered = all(any(host in capacity.members for capacity in known) for host in watch["leaving"])
        # Another gateway of the same hosts can speak for it. A removal must work when they are all broken.
        if not (is_removal or is_bare or is_covered or (view and view["healthy"] is not None)):
            reason = " ".join(view["problems"]) if view else "It is unreachable."
            raise OperatorError(
                f"The run stops before {', '.join(watch['leaving'])}, because the fleet gateway {gateway} cannot say "
                f"what is healthy. {reason} Run again once it can, {OVERRIDE}."
            )
    fleet = Capacity()
    for host, names in watch["witnesses"].items():
        own = answers[host]["own"] if host in answers else None
        if own and own["healthy"] is not None:
            # A removal does not wait for a host that has been removed already.
            expected: States = {} if is_removal else dict.fromkeys(names, "present")
            fleet.put(host, expected | own["offered"], own["healthy"])
        else:
            # Silence counts against going ahead, whichever side the host is on.
            fleet.put(host, dict.fromkeys(names, "present"), names if host in watch["leaving"] else [])
    for host, leaver in watch["leaving"].items() if watch["witnesses"] else ():
        if host not in fleet.members:
            fleet.put(host, dict.fromkeys(leaver["names"] or [], "present"))
    yield fleet


def require_successor(own: ServingAnswer, others: Mapping[str, ServingAnswer]) -> None:
    """Raises unless one of the other fleet gateways is free, and serves all that this one does."""

    def served(answer: ServingAnswer) -> set[str]:
        return {name for names in (answer["fleet"]["healthy"] or {}).values() for name in names}

    def flaw(answer: ServingAnswer) -> str | None:
        if "fleet" not in answer:
            return "is unreachable"
        if answer["reservation"]:
            return f"is reserved by {describe(answer['reservation'])}"
        if answer["fleet"]["problems"] or answer["fleet"]["healthy"] is None:
            return "is not running in full"
        lacking = sorted(served(own) - served(answer))
        return f"has no healthy host of {', '.join(lacking)}" if lacking else None

    flaws = {name: flaw(answer) for name, answer in others.items()}
    if all(flaws.values()):
        reasons = "; ".join(f"{name} {text}" for name, text in flaws.items()) or "the inventory has none of its peers"
        raise OperatorError(
            f"The run stops before this fleet gateway, because no other can take its clients: {reasons}. "
            f"Put that right and run again, {OVERRIDE}."
        )
