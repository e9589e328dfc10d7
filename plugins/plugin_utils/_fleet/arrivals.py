"""The waits for a first token on one host when requests arrive at random, from a simulation of its engines' steps."""

from __future__ import annotations

import math
import random
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from ...module_utils._contracts.plan import Service
from .demand import level_at

REQUESTS = 4000


class Waits(NamedTuple):
    median_ms: float
    p95_ms: float


class _Replica:
    """Each step gives a token to every request that is answering, and reads as much of the waiting prompts as fits."""

    def __init__(self, service: Service, places: int) -> None:
        levels, replicas = service["speed"]["levels"], len(service["instances"])
        alone = levels[0]
        self.places, self.prompts_in_a_step = places, service["speed"]["prompts_in_a_step"]
        self.prompt_ms = alone["first_token_ms"]
        self.steps = (
            round((alone["request_ms"] - self.prompt_ms) / alone["per_token_ms"]) if alone["per_token_ms"] else 0
        )
        # Among steady clients, a request lasts for all their prompts and for its own steps.
        spare = [
            level_at(levels, count * replicas)["request_ms"] - count * self.prompt_ms for count in range(places + 1)
        ]
        self.step_ms = [0, *(max(alone["per_token_ms"], time / max(1, self.steps)) for time in spare[1:])]
        self.clock, self.step, self.unread = 0.0, 0, 1.0
        # When each request came, and the step at which each ends.
        self.waiting: deque[float] = deque()
        self.answering: deque[int] = deque()

    def run_until(self, time: float) -> Iterator[float]:
        """Yields the wait of each request that gets its first token."""
        while self.clock < time and (self.waiting or self.answering):
            read: list[float] = []
            room, step_ms = self.prompts_in_a_step, self.step_ms[len(self.answering)]
            while room > 0 and self.waiting and len(self.answering) + len(read) < self.places:
                room, self.unread = room - min(room, self.unread), self.unread - min(room, self.unread)
                if self.unread < 1e-9:
                    read.append(self.waiting.popleft())
                    self.unread = 1.0
            share = self.prompts_in_a_step - room
            steps = 1 if share else math.ceil(min(self.answering[0] - self.step, (time - self.clock) / step_ms))
            self.clock, self.step = self.clock + share * self.prompt_ms + steps * step_ms, self.step + steps
            yield from (self.clock - came for came in read)
            self.answering += [self.step + self.steps] * len(read)
            while self.answering and self.answering[0] <= self.step:
                self.answering.popleft()
        self.clock = max(self.clock, time)


def capacity_per_minute(service: Service) -> float:
    """What the host finishes while its gateway is always full."""
    most = sum(instance["max_requests"] for instance in service["instances"])
    return 60_000 * most / level_at(service["speed"]["levels"], most)["request_ms"]


def random_arrivals(per_minute: float, count: int = REQUESTS) -> list[float]:
    """In milliseconds, and the same in every run."""
    chance = random.Random(0)
    return list(accumulate(chance.expovariate(per_minute / 60_000) for _ in range(count)))


def waits_for(service: Service, arrivals: Iterable[float]) -> Waits:
    replicas = [_Replica(service, instance["max_requests"]) for instance in service["instances"]]
    waits: list[float] = []
    for time in arrivals:
        waits += (wait for replica in replicas for wait in replica.run_until(time))
        least = min(replicas, key=lambda one: len(one.waiting) + len(one.answering))
        least.waiting.append(time)
    waits += (wait for replica in replicas for wait in replica.run_until(math.inf))
    waits.sort()
    return Waits(waits[len(waits) // 2], waits[math.ceil(0.95 * len(waits)) - 1])
