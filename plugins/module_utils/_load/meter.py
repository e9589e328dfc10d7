"""Measures one load: what its clients saw, and what the engines did meanwhile."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._base.job import Progress
from .._base.reservation import give_way_if_asked
from .._contracts.interface import Interface
from .._contracts.load import ClientFigures, GeneratorReport, LatencyTargets, MeasuredLoad, Percentiles
from .._contracts.plan import Service
from .._service.instances import units_of
from .._service.usage import memory_bytes
from .._system.endpoint import Endpoint
from .._system.metrics import Metrics
from .generator import Generator, Load

# A decoded prompt may encode to a few more tokens than were asked for.
SPARE_TOKENS = 8


class OutOfTime(Exception):
    """The time that the operator allowed for measuring is used up."""


class Counters(NamedTuple):
    """The engines' own counts, summed over the replicas."""

    prompt_tokens: int
    prefix_hit_tokens: int
    generated_tokens: int
    finished_requests: int
    preemptions: int
    disk_hit_tokens: int = 0
    disk_reloads: int = 0
    disk_reload_ms: int = 0


def workload_load(service: Service, concurrency: int, requests: int) -> Load:
    """A first turn of the planned workload, cut to the planned length."""
    traffic, room = service["traffic"], max(2, service["max_model_len"] - SPARE_TOKENS)
    output = 0 if service["api"] == "embedding" else max(1, min(traffic["output_tokens"], room // 2))
    prompt = min(traffic["input_tokens"], room - output)
    prefix = min(traffic["shared_prefix_tokens"], prompt - 1)
    return Load(concurrency, requests, prompt, output, prefix, traffic["shared_prefixes"])


def planned_requests(service: Service) -> int:
    return sum(instance["max_requests"] for instance in service["instances"])


@dataclass
class Meter:
    generator: Generator
    url: str
    # With only the instances that ``url`` leads to.
    service: Service
    interface: Interface
    targets: LatencyTargets
    progress: Progress
    deadline: float = math.inf

    def warm_up(self) -> None:
        """An engine compiles code when it first meets a batch of some size, which must not fall into a measurement."""
        count = min(4, planned_requests(self.service))
        load = workload_load(self.service, count, count)
        self.measure(
            replace(
                load,
                input_tokens=min(64, load.input_tokens),
                output_tokens=min(8, load.output_tokens),
                shared_prefix_tokens=0,
            )
        )

    def measure(self, load: Load) -> MeasuredLoad:
        give_way_if_asked()
        self.progress(
            f"{load.requests} requests of {load.input_tokens}:{load.output_tokens}, {load.concurrency} at once"
        )
        memory = [self.memory()]

        def tick() -> None:
            memory.append(self.memory())
            give_way_if_asked()
            if time.monotonic() > self.deadline:
                raise OutOfTime

        before = self._counters()
        report = self.generator.run(self.url, load, tick)
        # An engine that died meanwhile has started its counters again.
        counted = Counters(*(max(0, now - then) for now, then in zip(self._counters(), before)))
        on_disk = "disk_cache" in self.service["instances"][0]
        return {
            "concurrency": load.concurrency,
            "input_tokens": load.input_tokens,
            "output_tokens": load.output_tokens,
            "shared_prefix_tokens": load.shared_prefix_tokens,
            "shared_prefixes": load.shared_prefixes,
            **client_figures(report, self.targets),
            "prefix_hit_share": round(min(1, counted.prefix_hit_tokens / max(1, counted.prompt_tokens)), 3),
            "disk_hit_share": round(min(1, counted.disk_hit_tokens / max(1, counted.prompt_tokens)), 3)
            if on_disk
            else None,
            "disk_reload_ms": round(counted.disk_reload_ms / counted.disk_reloads, 1) if counted.disk_reloads else None,
            "preemptions": counted.preemptions,
            "least_evicted_blocks": self._least_evicted_blocks(counted),
            "peak_memory_bytes": max(*memory, self.memory()),
            # The watchdog may send each replica one test request during any load.
            "other_requests": max(0, counted.finished_requests - report["completed"] - len(self.service["instances"])),
        }

    def memory(self) -> int:
        return sum(memory_bytes(unit) for instance in self.service["instances"] for unit in units_of(instance["name"]))

    def _counters(self) -> Counters:
        pages = [Metrics.of(Endpoint.local(instance["port"]), self.interface) for instance in self.service["instances"]]
        names = self.interface["metrics"]

        reloads = names.get("disk_reload_seconds", "")

        def total(name: str, scale: int = 1) -> int:
            return int(scale * sum(page.total(name) for page in pages))

        return Counters(
            prompt_tokens=total(names["prompt_tokens"]),
            prefix_hit_tokens=total(names["prefix_hit_tokens"]),
            generated_tokens=total(names["generated_tokens"]),
            finished_requests=total(names["finished_requests"]),
            preemptions=total(names["preemptions"]),
            disk_hit_tokens=total(names.get("disk_hit_tokens", "")),
            disk_reloads=total(f"{reloads}_count"),
            disk_reload_ms=total(f"{reloads}_sum", 1000),
        )

    def _least_evicted_blocks(self, counted: Counters) -> int:
        """Engines count no evictions. But what a load computes beyond the cache's size must have displaced as much."""
        computed = counted.prompt_tokens - counted.prefix_hit_tokens + counted.generated_tokens
        blocks = sum(instance["kv_blocks"] for instance in self.service["instances"])
        if not (blocks and self.service["prefix_caching"]):
            return 0
        return max(0, computed // self.service["block_size"] - blocks)


def client_figures(report: GeneratorReport, targets: LatencyTargets) -> ClientFigures:
    sent, seconds = len(report["errors"]), report["duration"]
    served = [_latencies(report, index) for index in range(sent) if not report["errors"][index]]
    served = [request for request in served if request["request_ms"] > 0]
    good = sum(all(request.get(name, 0) <= limit for name, limit in targets.items()) for request in served)
    return {
        "requests": sent,
        "completed": report["completed"],
        "failed": sent - report["completed"],
        "first_error": next(
            (error.strip().splitlines()[-1][:200] for error in report["errors"] if error.strip()), None
        ),
        "seconds": round(seconds, 2),
        "requests_per_second": round(report["request_throughput"], 4),
        # An embedding model makes no tokens, so its rate is of those that it reads.
        "tokens_per_second": round(report.get("output_throughput", report["total_token_throughput"]), 2),
        "good_share": round(good / sent, 3),
        "good_requests_per_second": round(good / seconds, 4) if targets else None,
        "first_token_ms": _percentiles(served, "first_token_ms"),
        "per_token_ms": _percentiles(served, "per_token_ms"),
        "request_ms": _percentiles(served, "request_ms"),
    }


def _latencies(report: GeneratorReport, index: int) -> dict[str, float]:
    found = {"request_ms": 1000 * report["latencies"][index]}
    if "ttfts" in report:
        found["first_token_ms"] = 1000 * report["ttfts"][index]
        if report["output_lens"][index] > 1:
            found["per_token_ms"] = (found["request_ms"] - found["first_token_ms"]) / (report["output_lens"][index] - 1)
    return found


def _percentiles(requests: Sequence[Mapping[str, float]], latency: str) -> Percentiles | None:
    ranked = sorted(request[latency] for request in requests if latency in request)

    def percentile(rank: int) -> float:
        return round(ranked[math.ceil(len(ranked) * rank / 100) - 1], 1)

    return {"p50": percentile(50), "p95": percentile(95)} if ranked else None
