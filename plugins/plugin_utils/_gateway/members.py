"""A host as a fleet gateway records it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ...module_utils._contracts.gateway import Listener, Member, Offer
from ...module_utils._contracts.plan import Plan, Service
from ...module_utils._system.names import is_address
from .._engines.interfaces import service_interface

# How fast one core multiplies matrices with each instruction set, nominally and against AVX2. Native bf16 doubles it.
CORE_RATE = {"amx": 4, "avx512": 2}


def member_of(host: str, address: str, listener: Listener, plan: Plan) -> Member:
    rate = CORE_RATE.get(plan["host"]["isa"], 1) * (2 if plan["host"]["native_bf16"] else 1)
    offers: list[Offer] = [
        {
            "served_names": service["served_names"],
            "api": service["api"],
            "routes": service_interface(service)["routes"],
            "max_model_len": service["max_model_len"],
            "max_requests": sum(instance["max_requests"] for instance in service["instances"]),
            "compute": rate * sum(len(instance["cpus"]) for instance in service["instances"]),
        }
        for service in plan["services"].values()
    ]
    # HAProxy matches a certificate's DNS names alone, so a host with a bare IP address goes by its inventory name.
    certificate_name = host if is_address(address) else address
    return {"address": address, "certificate_name": certificate_name, "listener": listener, "offers": offers}


@dataclass(frozen=True)
class Membership:
    """What one run knows of a gateway's hosts."""

    pattern: str
    assigned: Collection[str]
    # The hosts that the run reached; None for one that it removed.
    fresh: Mapping[str, Member | None]
    # Whether the run has --limit.
    limited: bool
    # Host -> those of its services that the run can get an answer from.
    provable: Mapping[str, list[Service]] = field(default_factory=dict)

    def applied_to(self, recorded: Mapping[str, Member]) -> dict[str, Member]:
        """A host that was not reached stays. It leaves when it is removed, or when a full run no longer lists it."""
        merged: dict[str, Member | None] = {
            name: recorded[name] for name in recorded if self.limited or name in self.assigned
        }
        merged |= {name: member for name, member in self.fresh.items() if name in self.assigned or member is None}
        return {name: member for name, member in sorted(merged.items()) if member}
