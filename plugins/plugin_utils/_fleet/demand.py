"""Whether hosts meet a demand within its latency targets, and how many of one kind would."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from ...module_utils._contracts.plan import Level, Service
from .._plan.speed.forecast import missed

# Requests come at random, so some will always wait. The targets are met if no more than this share do.
LATE_SHARE = 0.1
MOST_HOSTS = 100_000


@dataclass(frozen=True)
class Supply:
    """What one host can do for one service."""

    # Requests at once, and the requests a second that it then finishes, from none upwards.
    flows: tuple[tuple[int, float], ...]
    # The most requests at once within the targets; 0 if even one misses them.
    places: int
    replicas: int
    # In seconds: a lone request's wait for its first token, and the target for that wait.
    prompt_time: float
    first_token_target: float

    def flow(self, requests: float) -> float:
        index = max(1, bisect_left(self.flows, requests, hi=len(self.flows) - 1, key=lambda point: point[0]))
        (low, at_low), (high, at_high) = self.flows[index - 1], self.flows[index]
        return at_low + (at_high - at_low) * (requests - low) / (high - low)

    @cached_property
    def most_flow(self) -> float:
        return self.flow(self.places)

    def starts_in_time(self, rate: float) -> bool:
        """A replica reads one prompt after another. This is the heavy-traffic tail of such a queue, M/D/1."""
        busy = rate / self.replicas * self.prompt_time
        if self.first_token_target == math.inf or busy <= LATE_SHARE:
            return True
        wait = self.prompt_time / (2 * (1 - busy)) * math.log(busy / LATE_SHARE) if busy < 1 else math.inf
        return self.prompt_time + wait <= self.first_token_target


def supply_of(service: Service, slower: float = 1) -> Supply:
    """``slower`` stretches every predicted time, to give the ends of the range."""
    levels, targets = service["speed"]["levels"], service.get("latency_targets", {})
    stretched = {name: limit / slower for name, limit in targets.items()}
    # A faster host would be planned a higher limit, up to its engines' own.
    most = levels[-1]["requests"] if slower < 1 else sum(one["max_requests"] for one in service["instances"])
    return Supply(
        flows=((0, 0), *((one["requests"], 1000 * one["requests"] / one["request_ms"] / slower) for one in levels)),
        places=bisect_left(
            range(1, most + 1), True, key=lambda count: bool(missed(level_at(levels, count), stretched))
        ),
        replicas=len(service["instances"]),
        prompt_time=levels[0]["first_token_ms"] * slower / 1000,
        first_token_target=targets.get("first_token_ms", math.inf) / 1000,
    )


def level_at(levels: list[Level], requests: int) -> Level:
    index = bisect_left(levels, requests, hi=len(levels) - 1, key=lambda level: level["requests"])
    low, high = (cast(Mapping[str, float], level) for level in (levels[max(0, index - 1)], levels[index]))
    share = (requests - low["requests"]) / (high["requests"] - low["requests"]) if low is not high else 0
    return cast(Level, {key: low[key] + share * (high[key] - low[key]) for key in low})


def meets(hosts: Mapping[Supply, int], per_minute: float) -> bool:
    """A host that misses the targets even when idle would still get its share of the requests."""
    rate, hosts = per_minute / 60, {supply: count for supply, count in hosts.items() if count}
    most = sum(supply.most_flow * count for supply, count in hosts.items())
    if rate >= most or not all(supply.places for supply in hosts):
        return False
    in_time = all(supply.starts_in_time(rate * supply.most_flow / most) for supply in hosts)
    return in_time and _seldom_full(hosts, rate, most)


def meets_with_one_down(hosts: Mapping[Supply, int], per_minute: float) -> bool:
    strongest = max(hosts, key=lambda supply: supply.most_flow)
    return meets(Counter(hosts) - Counter([strongest]), per_minute)


def most_per_minute(supply: Supply) -> float:
    """The highest demand that one such host meets, to a thousandth of its capacity."""
    step = 60 * supply.most_flow / 1000
    return step * bisect_left(range(1, 1000), True, key=lambda steps: not meets({supply: 1}, step * steps))


def hosts_needed(supply: Supply, per_minute: float) -> int | None:
    """None where no number of them would do."""
    if not supply.places:
        return None
    enough = max(1, math.ceil(per_minute / 60 / supply.most_flow))
    while enough <= MOST_HOSTS and not meets({supply: enough}, per_minute):
        enough *= 2
    counts = range(enough // 2, min(enough, MOST_HOSTS) + 1)
    found = bisect_left(counts, True, key=lambda count: meets({supply: count}, per_minute))
    return counts[found] if found < len(counts) else None


def _seldom_full(hosts: Mapping[Supply, int], rate: float, most: float) -> bool:
    """Erlang's C, for places that each get slower as more are taken. The gateways keep hosts equally full."""
    places = sum(supply.places * count for supply, count in hosts.items())
    # How likely each number of requests in the fleet is, against the number that just fills it.
    full, not_full, weight = 1 / (1 - rate / most), 0.0, 1.0
    for taken in range(places, 0, -1):
        weight *= sum(supply.flow(supply.places * taken / places) * count for supply, count in hosts.items()) / rate
        not_full += weight
        if full <= LATE_SHARE * (full + not_full) or weight < 1e-9:
            break
    return full <= LATE_SHARE * (full + not_full)
