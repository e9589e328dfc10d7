"""A host as a fleet gateway records it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from ...module_utils._service.names import is_address
from .settings import Listener

# Nominal matrix rate of one core, against AVX2's. Native bf16 doubles it.
CORE_RATE = {"amx": 4, "avx512": 2}


class Offer(BaseModel):
    """One service of a host."""

    served_names: list[str]
    api: str
    max_model_len: int
    max_requests: int
    compute: int
    # Whether this run can get an answer from it. That is not recorded.
    provable: bool = Field(False, exclude=True)


class Member(BaseModel):
    address: str
    certificate_name: str
    listener: Listener
    offers: list[Offer]


def member_of(
    host: str, address: str, listener: Listener, plan: Mapping[str, Any], provable: Collection[str]
) -> Member:
    rate = CORE_RATE.get(plan["host"]["isa"], 1) * (2 if plan["host"]["native_bf16"] else 1)
    offers = [
        Offer(
            served_names=service["served_names"],
            api=service["api"],
            max_model_len=service["max_model_len"],
            max_requests=sum(instance["max_requests"] for instance in service["instances"]),
            compute=rate * sum(len(instance["cpus"]) for instance in service["instances"]),
            provable=name in provable,
        )
        for name, service in plan["services"].items()
    ]
    # HAProxy matches a certificate's DNS names alone, so a host with a bare IP address goes by its inventory name.
    return Member(
        address=address, certificate_name=host if is_address(address) else address, listener=listener, offers=offers
    )


@dataclass(frozen=True)
class Membership:
    """What one run knows of a gateway's hosts."""

    pattern: str
    assigned: Collection[str]
    # The hosts that the run reached; None for one that it removed.
    fresh: Mapping[str, Member | None]
    limited: bool

    def applied_to(self, recorded: Mapping[str, Member]) -> dict[str, Member]:
        """A host that was not reached stays. It leaves when it is removed, or when a full run no longer lists it."""
        merged: dict[str, Member | None] = {
            name: recorded[name] for name in recorded if self.limited or name in self.assigned
        }
        merged |= {name: member for name, member in self.fresh.items() if name in self.assigned or member is None}
        return {name: member for name, member in sorted(merged.items()) if member}
