"""A planned service's speed on its host, at any number of requests at once, from the best basis that there is."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from ....module_utils._contracts.plan import Basis, Level, Service, Speed
from ..._hardware.measured import Benchmark
from ..._settings.host import Host
from ..._settings.model import Model
from ..engine import Engine
from .rates import (
    Rates,
    calibrated_rates,
    catalogue_rates,
    cpu_label,
    find_calibration,
    silicon_of,
    widths_of,
)
from .replica import ReplicaModel
from .work import typical_prompt, work_of

UNCERTAINTY: dict[Basis, float] = {"benchmark": 1.15, "calibration": 1.3, "catalogue": 1.5, "guess": 2.5}
Factors = tuple[float, float, float]


class Predictor:
    def __init__(self, engine: Engine, service: Service, model: Model, host: Host, version: str | None = None) -> None:
        """Given the engine's ``version``, it takes in a benchmark that was run under the same conditions."""
        self.host, self.silicon, self.parallel = host, silicon_of(host), service["tensor_parallel_size"]
        instances, traffic = service["instances"], service["traffic"]
        self.kernels = engine.kernels(
            host,
            self.silicon.cpu,
            model,
            service["dtype"],
            service["weight_format"],
            service["enforce_eager"],
        )
        shared = traffic["shared_prefix_tokens"] if service["prefix_caching"] else 0
        self.prompt = typical_prompt(
            traffic["input_tokens"],
            traffic["output_tokens"],
            shared - shared % service["block_size"],
            service["max_model_len"],
            generates=service["api"] in ("chat", "completion"),
        )
        work = work_of(
            model, self.prompt, service["dtype"], self.kernels.packed_bytes, service["kv_cache_dtype"] != "auto"
        )
        self.threads, self.widths = len(instances[0]["ranks"][0]["cpus"]), widths_of(model, self.parallel)
        self.calibration = find_calibration(host, self.kernels, self.widths, self.threads)
        on_node = Counter(rank["numa_node"] for instance in instances for rank in instance["ranks"])
        # Each replica's threads and its node's ranks, the best placed first.
        self._places = sorted(
            (
                (min(len(rank["cpus"]) for rank in ranks), max(on_node[rank["numa_node"]] for rank in ranks))
                for ranks in (instance["ranks"] for instance in instances)
            ),
            reverse=True,
        )
        step_tokens = engine.step_tokens(service)
        self._prompts_in_a_step = round(step_tokens / self.prompt.new_tokens, 4)
        self._replicas = {
            place: ReplicaModel(work, self.prompt, self.kernels, self._rates(*place), self.parallel, step_tokens)
            for place in set(self._places)
        }
        self.benchmark: Benchmark | None = None
        if version and host.measured_speed.benchmarks:
            wanted = benchmark_conditions(service, host, version, step_tokens)
            self.benchmark = next((one for one in host.measured_speed.benchmarks if one.conditions == wanted), None)
        self._corrections = self._corrections_from(self.benchmark) if self.benchmark else []

    @property
    def basis(self) -> Basis:
        if self.benchmark or self.calibration:
            return "benchmark" if self.benchmark else "calibration"
        return "catalogue" if self.silicon.is_known else "guess"

    @property
    def uncertainty(self) -> float:
        return round(UNCERTAINTY[self.basis] * (1 if self.benchmark else self.kernels.doubt), 2)

    @property
    def origin(self) -> str:
        if self.benchmark:
            return f"A benchmark of {self.benchmark.date}, with these settings."
        if self.calibration:
            return f"A calibration of {self.calibration.date}, on this host."
        if self.silicon.is_known:
            return f"The catalogue's {self.silicon.cpu.name}, with every memory channel filled."
        lack = "is not in the catalogue" if self.host.cpu_model else "is not named"
        return f"The CPU {lack}, so this is a guess from its instruction set. A calibration would narrow the range."

    def speed(self, counts: Iterable[int]) -> Speed:
        levels = [self.level(count) for count in sorted(set(counts))]
        return Speed(
            basis=self.basis,
            uncertainty=self.uncertainty,
            origin=self.origin,
            levels=levels,
            prompts_in_a_step=self._prompts_in_a_step,
        )

    def level(self, requests: int) -> Level:
        rate, first, each = self._modelled(requests)
        if self._corrections:
            factors = _interpolated(self._corrections, requests)
            rate, first, each = rate * factors[0], first * factors[1], each * factors[2]
        return Level(
            requests=requests,
            tokens_per_second=round(rate, 4),
            first_token_ms=round(first, 2),
            per_token_ms=round(each, 2),
            request_ms=round(first + each * max(0, self.prompt.answer_tokens - 1), 2),
        )

    def _modelled(self, requests: int) -> Factors:
        """Tokens a second, and the milliseconds to the first token and for each later one. Replicas share evenly."""
        each, more = divmod(requests, len(self._places))
        loads = Counter((place, each + (index < more)) for index, place in enumerate(self._places))
        finished = first = rest = 0.0
        for (place, own), replicas in loads.items():
            if own:
                times = self._replicas[place].times(own)
                finished += replicas * own / times.whole
                first += replicas * own / requests * times.first_token
                rest += replicas * own / requests * (times.whole - times.first_token)
        answer = self.prompt.answer_tokens
        # A model that generates nothing is measured by the tokens that it reads.
        tokens = answer or self.prompt.new_tokens + self.prompt.cached_tokens
        return finished * tokens, 1000 * first, 1000 * rest / (answer - 1) if answer > 1 else 0.0

    def _rates(self, threads: int, ranks_on_node: int) -> Rates:
        if not self.calibration:
            return catalogue_rates(self.silicon, self.kernels, threads, ranks_on_node)
        most = self.silicon.node_bandwidth / ranks_on_node if self.host.memory_bandwidth else math.inf
        return calibrated_rates(self.silicon, self.kernels, threads, ranks_on_node, self.calibration, most)

    def _corrections_from(self, benchmark: Benchmark) -> list[tuple[int, Factors]]:
        found = {}
        for level in benchmark.levels:
            rate, first, each = self._modelled(level.requests)
            per_token = level.per_token_ms / each if each and level.per_token_ms else 1
            found[level.requests] = (level.tokens_per_second / rate, level.first_token_ms / first, per_token)
        return sorted(found.items())


def benchmark_conditions(service: Service, host: Host, version: str, step_tokens: int) -> dict[str, str]:
    """All that a benchmark's figures depend on. The names are stored, so they must stay."""
    traffic = service["traffic"]
    parts = {
        "cpu": cpu_label(host),
        "model": service["model"]["name"],
        "engine": f"{service.get('engine', 'vllm')} {version}",
        "formats": (service["dtype"], service["weight_format"], service["kv_cache_dtype"]),
        "features": (service["enforce_eager"], service["prefix_caching"], service["speculation"]),
        "workload": sorted(traffic.items()),
        "lengths": (service["max_model_len"], step_tokens),
        "threads": [[len(rank["cpus"]) for rank in instance["ranks"]] for instance in service["instances"]],
    }
    return {name: str(value) for name, value in parts.items()}


def _interpolated(points: Sequence[tuple[int, Factors]], requests: int) -> Factors:
    """Between the levels that were measured; beyond them, the nearest one's factors hold."""
    below = next((point for point in reversed(points) if point[0] <= requests), points[0])
    above = next((point for point in points if point[0] >= requests), points[-1])
    share = (requests - below[0]) / (above[0] - below[0]) if above[0] > below[0] else 0
    rate, first, each = (low + share * (high - low) for low, high in zip(below[1], above[1], strict=True))
    return rate, first, each
