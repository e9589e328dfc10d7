"""Decides, from what hosts and gateways have just said, whether a batch may go ahead."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...module_utils._base.errors import OperatorError
from ...module_utils._contracts.deployment import Watch
from ...module_utils._contracts.gateway import ServingAnswer
from .capacity import Capacity

OVERRIDE = "or set vllm_allow_downtime: true"


def require_capacity(watch: Watch, answers: Mapping[str, ServingAnswer]) -> None:
    """A host that could not be asked has no entry in ``answers``."""
    shortages = [
        shortage for capacity in _capacities(watch, answers) for shortage in capacity.shortages(watch["leaving"])
    ]
    if shortages:
        raise OperatorError(
            f"The run stops before {', '.join(watch['leaving'])}, because {'; and '.join(map(str, shortages))}. "
            f"Bring the others back and run again, remove those that are gone for good, {OVERRIDE}."
        )


def _capacities(watch: Watch, answers: Mapping[str, ServingAnswer]) -> Iterator[Capacity]:
    renamed = {old: host for host, leaver in watch["leaving"].items() if (old := leaver["former_name"])}
    for gateway in watch["gateways"]:
        view = answers[gateway]["fleet"] if gateway in answers else None
        if view and view["healthy"] is not None:
            yield Capacity.behind(gateway, view, renamed)
        # A removal asks every fleet gateway of the inventory, deployed or not, and must work when they are broken.
        elif any(leaver["names"] is not None for leaver in watch["leaving"].values()):
            reason = " ".join(view["problems"]) if view else "It is unreachable."
            raise OperatorError(
                f"The run stops before {', '.join(watch['leaving'])}, because the fleet gateway {gateway} cannot say "
                f"what is healthy. {reason} Run again once it can, {OVERRIDE}."
            )
    fleet = Capacity()
    for host, names in watch["witnesses"].items():
        own = answers[host]["own"] if host in answers else None
        if own and own["healthy"] is not None:
            fleet.put(host, {**dict.fromkeys(names, "present"), **own["offered"]}, own["healthy"])
        else:
            # Silence counts against going ahead, whichever side the host is on.
            fleet.put(host, dict.fromkeys(names, "present"), names if host in watch["leaving"] else [])
    for host, leaver in watch["leaving"].items() if watch["witnesses"] else ():
        if host not in fleet.members:
            fleet.put(host, dict.fromkeys(leaver["names"] or [], "present"))
    yield fleet
