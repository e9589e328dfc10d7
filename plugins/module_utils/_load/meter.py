"""Measures one load: what its clients saw, and what the engines did meanwhile."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._base import paths
from .._base.job import Progress
from .._service.usage import memory_bytes
from .generator import Generator, Load
from .metrics import Metrics

COUNTERS = ("prefix_cache_hits", "num_preemptions", "prompt_tokens", "generation_tokens", "request_success")
LATENCIES = ("first_token_ms", "per_token_ms", "request_ms")
# A decoded prompt may encode to a few more tokens than were asked for.
SPARE_TOKENS = 8


class OutOfTime(Exception):
    pass


def workload_load(service: Mapping[str, Any], concurrency: int, requests: int) -> Load:
    """A first turn of the planned workload, cut to the planned length."""
    traffic, room = service["traffic"], max(2, service["max_model_len"] - SPARE_TOKENS)
    output = 0 if service["api"] == "embedding" else max(1, min(traffic["output_tokens"], room // 2))
    prompt = min(traffic["input_tokens"], room - output)
    prefix = min(traffic["shared_prefix_tokens"], prompt - 1)
    return Load(concurrency, requests, prompt, output, prefix, traffic["shared_prefixes"])


def planned_requests(service: Mapping[str, Any]) -> int:
    return sum(instance["max_requests"] for instance in service["instances"])


@dataclass
class Meter:
    generator: Generator
    url: str
    # With only the instances that ``url`` leads to.
    service: Mapping[str, Any]
    targets: Mapping[str, float]
    progress: Progress
    deadline: float = math.inf

    def warm_up(self) -> None:
        """The first batch of a size makes oneDNN build its kernels."""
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

    def measure(self, load: Load) -> dict[str, Any]:
        self.progress(
            f"{load.requests} requests of {load.input_tokens}:{load.output_tokens}, {load.concurrency} at once"
        )
        memory = [self.memory()]

        def tick() -> None:
            memory.append(self.memory())
            if time.monotonic() > self.deadline:
                raise OutOfTime

        before = self._counters()
        report = self.generator.run(self.url, load, tick)
        # An engine that died meanwhile has started its counters again.
        counted = {name: max(0, value - before[name]) for name, value in self._counters().items()}
        return {
            **vars(load),
            **client_figures(report, self.targets),
            **self._cache_figures(counted),
            "peak_memory_bytes": max(*memory, self.memory()),
            # A watchdog's test request may fall into any load.
            "other_requests": max(0, counted["request_success"] - report["completed"] - len(self.service["instances"])),
        }

    def memory(self) -> int:
        return sum(memory_bytes(paths.engine_unit(instance["name"])) for instance in self.service["instances"])

    def _counters(self) -> dict[str, int]:
        pages = [Metrics.of(instance["port"]) for instance in self.service["instances"]]
        return {name: int(sum(page.total(f"vllm:{name}_total") for page in pages)) for name in COUNTERS}

    def _cache_figures(self, counted: Mapping[str, int]) -> dict[str, Any]:
        computed = counted["prompt_tokens"] - counted["prefix_cache_hits"] + counted["generation_tokens"]
        pool = sum(instance["kv_blocks"] for instance in self.service["instances"])
        # vLLM counts no evictions. What a load computes beyond the pool's size must have displaced its own blocks.
        overflow = computed // self.service["block_size"] - pool if pool and self.service["prefix_caching"] else 0
        return {
            "prefix_hit_share": round(min(1, counted["prefix_cache_hits"] / max(1, counted["prompt_tokens"])), 3),
            "preemptions": counted["num_preemptions"],
            "least_evicted_blocks": max(0, overflow),
        }


def client_figures(report: Mapping[str, Any], targets: Mapping[str, float]) -> dict[str, Any]:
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
        **{name: _percentiles([request[name] for request in served if name in request]) for name in LATENCIES},
    }


def _latencies(report: Mapping[str, Any], index: int) -> dict[str, float]:
    found = {"request_ms": 1000 * report["latencies"][index]}
    if "ttfts" in report:
        found["first_token_ms"] = 1000 * report["ttfts"][index]
        if report["output_lens"][index] > 1:
            found["per_token_ms"] = (found["request_ms"] - found["first_token_ms"]) / (report["output_lens"][index] - 1)
    return found


def _percentiles(values: Sequence[float]) -> dict[str, float] | None:
    ranked = sorted(values)
    return (
        {f"p{rank}": round(ranked[math.ceil(len(ranked) * rank / 100) - 1], 1) for rank in (50, 95)} if ranked else None
    )
