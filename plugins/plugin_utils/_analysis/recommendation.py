"""A length, a cache and a concurrency from the requests that a service has really seen."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ...module_utils._contracts.load import GatewayFigures, Histogram, Traffic
from ...module_utils._contracts.plan import Service
from ...module_utils._contracts.reports import Recommendation, RecommendedSettings, ServiceReport
from .._base.refusal import Refusal
from .._base.units import GIB, ceil_div, round_up
from .._plan.memory.sizing import LEAST_REQUESTS

ENOUGH_REQUESTS = 30
# The watchdog's test requests have prompts this short, and would outnumber the real ones on a quiet host.
TEST_PROMPT_TOKENS = 5
COVERED_SHARE = 0.95
# The recommended concurrency, as a multiple of the busiest moment seen.
HEADROOM = 1.25
# Above this share of prefix hits, cache that no running request needs still saves work, so it is not taken away.
USEFUL_HIT_SHARE = 0.1
# Plans the service again with some settings changed, or refuses.
Replan = Callable[[dict[str, object]], Service]


@dataclass(frozen=True)
class Seen:
    """A histogram's bucket says only that a length was at most its edge, so these are upper bounds."""

    requests: int
    # A length in tokens -> how many requests were up to that long.
    prompts: Counter[int]
    answers: Counter[int]
    may_be_cut: bool
    hit_share: float

    def tokens(self, share: float) -> tuple[int, int]:
        """The lengths of prompt and answer that this share of the requests stayed within."""
        return _edge(self.prompts, share), _edge(self.answers, share)


def seen_by(replicas: Sequence[Traffic], length: int) -> Seen:
    prompts = _merged((replica["prompt_tokens"] for replica in replicas), length)
    answers = _merged((replica["answer_tokens"] for replica in replicas), length)
    tests = sum(prompts.pop(edge) for edge in list(prompts) if edge <= TEST_PROMPT_TOKENS)
    answers[1] = max(0, answers[1] - tests)
    cut = sum(replica["ended_by_length"] for replica in replicas)
    bad = sum(replica["bad_requests"] for replica in replicas)
    hits = sum(replica["prefix_hit_tokens"] for replica in replicas)
    queries = sum(replica["prefix_query_tokens"] for replica in replicas)
    return Seen(prompts.total(), prompts, answers, cut > tests or bad > 0, hits / max(1, queries))


def recommend(service: Service, observed: ServiceReport, max_context: int, replan: Replan) -> Recommendation:
    """``settings`` have been planned, so deploy accepts them. They are None where there is nothing to say."""
    seen = seen_by(list(observed["replicas"].values()), service["max_model_len"])
    if not service["instances"][0]["kv_cache_bytes"]:
        return {"settings": None, "reasons": ["An encoder has no cache to size."]}
    if seen.requests < ENOUGH_REQUESTS:
        text = f"Too little traffic to tell: {seen.requests} requests since the replicas started, of {ENOUGH_REQUESTS}."
        return {"settings": None, "reasons": [text]}
    length, length_reason = _length(service, seen, max_context)
    wanted, concurrency_reason = _concurrency(service, observed["gateway"])
    prompt, answer = seen.tokens(COVERED_SHARE)
    reasons = [f"Of {seen.requests} requests, {COVERED_SHARE:.0%} had at most {prompt} tokens in and {answer} out."]
    refusal = None
    for concurrency in range(wanted, 0, -1):
        try:
            settings = _sized(service, seen, length, concurrency, replan)
        except Refusal as error:
            refusal = refusal or error
            continue
        shortfall = [f"The host's memory holds the cache of only {concurrency}."] if concurrency < wanted else []
        return {"settings": settings, "reasons": [*reasons, length_reason, concurrency_reason, *shortfall]}
    return {"settings": None, "reasons": [*reasons, f"No size for them is accepted. {refusal and refusal.text}"]}


def _sized(service: Service, seen: Seen, length: int, concurrency: int, replan: Replan) -> RecommendedSettings:
    prompt, answer = seen.tokens(COVERED_SHARE)
    settings: dict[str, object] = {"max_model_len": length, "concurrency": concurrency}
    as_seen = {
        "workload": "seen",
        "custom_workloads": {"seen": {"isl": prompt, "osl": answer}},
        "dtype": service["dtype"],
    }
    size = _cache_gib(replan(settings | as_seen | {"kv_cache_space": None}))
    if seen.hit_share >= USEFUL_HIT_SHARE:
        size = max(size, _cache_gib(service))
    sized: RecommendedSettings = {"max_model_len": length, "concurrency": concurrency, "kv_cache_space": f"{size}GiB"}
    replan(dict(sized))  # refuses what deploy would refuse
    return sized


def _length(service: Service, seen: Seen, max_context: int) -> tuple[int, str]:
    longest = min(max_context, round_up(sum(seen.tokens(1)), service["block_size"]))
    if seen.may_be_cut and longest > service["max_model_len"]:
        return longest, f"Some requests were rejected or cut short, and may have needed {longest} tokens."
    reason = "No request is known to have needed more length, and a shorter one saves no memory."
    return service["max_model_len"], reason


def _concurrency(service: Service, gateway: GatewayFigures) -> tuple[int, str]:
    now = sum(instance["max_requests"] for instance in service["instances"])
    if gateway["requests"] < ENOUGH_REQUESTS:
        return now, "The gateway has seen too few requests since its last reload to change the concurrency."
    ceiling = max(now, sum(max(LEAST_REQUESTS, len(instance["cpus"])) for instance in service["instances"]))
    peak = gateway["most_at_once"]
    if peak > ceiling:
        return ceiling, f"Up to {peak} came at once, and the cores suit {ceiling}: add hosts for the rest."
    return min(ceiling, math.ceil(HEADROOM * peak)), f"Up to {peak} came at once."


def _cache_gib(service: Service) -> int:
    return ceil_div(sum(instance["kv_cache_bytes"] * len(instance["ranks"]) for instance in service["instances"]), GIB)


def _merged(histograms: Iterable[Histogram], length: int) -> Counter[int]:
    counts: Counter[int] = Counter()
    for histogram in histograms:
        for edge, count in histogram.items():
            counts[int(min(float(edge), length))] += count
    return counts


def _edge(counts: Counter[int], share: float) -> int:
    covered = 0
    for edge in sorted(counts):
        covered += counts[edge]
        if covered >= share * counts.total():
            return edge
    return 0
