"""Times an engine's kernels for a few seconds, on made-up layers of a model's widths.

python -m cpuserve_vllm.calibrate '{"cpus": [0, 1], "dtype": "bfloat16", "layers": 24, ...}'
"""

from __future__ import annotations

import json
import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypedDict

SECONDS_FOR_EACH_KIND, FEWEST_TURNS = 4, 3
# The weights must not fit in the CPU's caches, which grow with its cores.
LEAST_BYTES, BYTES_PER_THREAD, MOST_BYTES = 1 << 28, 1 << 25, 1 << 31
FEW_TOKENS, MANY_TOKENS = 8, 512
BLOCK, CALLS = 128, 1000
# Its product takes no time beside the call.
TRIVIAL_SHAPE = (64, 64)


class Order(TypedDict):
    """One rank's cores, and its share of the model."""

    cpus: list[int]
    dtype: str
    layers: int
    hidden: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_size: int


def seconds_for(*works: Callable[[], object]) -> list[float]:
    """They take turns, so that a neighbour's busy spell slows all alike. The first turn only warms up."""
    turns: list[list[float]] = []
    while len(turns) <= FEWEST_TURNS or sum(map(sum, turns[1:])) < SECONDS_FOR_EACH_KIND:
        turns.append([timeit.timeit(work, number=1) for work in works])
    return [statistics.median(times) for times in zip(*turns[1:], strict=True)]


def time_products(order: Order, budget: int) -> dict[str, float]:
    import torch
    from vllm.model_executor.layers.utils import dispatch_cpu_unquantized_gemm

    from .patches import kernels

    dtype, hidden, wide, size = (
        getattr(torch, order["dtype"]),
        order["hidden"],
        order["feed_forward"],
        order["head_size"],
    )
    attended = order["heads"] * size
    shapes = [(attended + 2 * order["kv_heads"] * size, hidden), (hidden, attended), (2 * wide, hidden), (hidden, wide)]
    weights = sum(outputs * inputs for outputs, inputs in shapes)
    weight_bytes = {"int4": 0.5 + 2 / 32, "int8": 1, "float16": 2}.get(kernels.weight_format(), dtype.itemsize)
    count = max(1, min(order["layers"], int(budget / (weights * weight_bytes))))

    def made_up(outputs: int, inputs: int) -> tuple[Any, int]:
        layer = torch.nn.Module()
        rows = torch.randn(64, inputs).div(50).to(dtype).repeat(outputs // 64 + 1, 1)[:outputs].clone()
        layer.weight = torch.nn.Parameter(rows, requires_grad=False)
        dispatch_cpu_unquantized_gemm(layer, True)
        return layer, inputs

    def products(tokens: int, chosen: list[tuple[Any, int]]) -> Callable[[], object]:
        given = {inputs: torch.randn(tokens, inputs).to(dtype) for inputs in {inputs for _layer, inputs in chosen}}
        return lambda: [layer.cpu_linear(given[inputs], layer.weight, None) for layer, inputs in chosen]

    layers = [made_up(*shape) for shape in shapes * count]
    calls, one, few, many = seconds_for(
        products(1, [made_up(*TRIVIAL_SHAPE)] * len(layers)),
        products(1, layers),
        products(FEW_TOKENS, layers),
        products(MANY_TOKENS, layers[: len(shapes)]),
    )
    # The planner counts the calls among each layer's overheads. In a narrow model they would pass for slow memory.
    calls = min(calls, one / 2)
    one, few, many = (one - calls) / (count * weights), (few - calls) / (count * weights), many / weights
    reading, computing, overlap = separate(one, few, many)
    return {"bytes_per_second": weight_bytes / reading, "operations_per_second": 2 / computing, "overlap": overlap}


def separate(one: float, few: float, many: float) -> tuple[float, float, float]:
    """The time to read a weight, to use it for one token, and the p for which their p-norm gives the three times."""

    def fitted(power: float) -> tuple[float, float, float]:
        computing = max(many**power - one**power, (many / 2) ** power) / (MANY_TOKENS**power - 1)
        reading = max(one**power - computing, (one / 10) ** power)
        return reading ** (1 / power), computing ** (1 / power), power

    def error(fit: tuple[float, float, float]) -> float:
        reading, computing, power = fit
        return float(abs((reading**power + (FEW_TOKENS * computing) ** power) ** (1 / power) - few))

    return min((fitted(step / 20) for step in range(16, 81)), key=error)


def time_attention(order: Order, budget: int) -> dict[str, float]:
    import torch
    from vllm import _custom_ops as operations
    from vllm.v1.attention.backends.cpu_attn import _get_attn_isa

    from .patches import kernels

    dtype, heads, kv_heads, size = getattr(torch, order["dtype"]), order["heads"], order["kv_heads"], order["head_size"]
    isa = _get_attn_isa(dtype, BLOCK, size)
    request_bytes = 2 * MANY_TOKENS * kv_heads * size * dtype.itemsize

    def attention(requests: int, tokens: int, layers: int) -> Callable[[], object]:
        blocks = requests * MANY_TOKENS // BLOCK
        cache = torch.randn(1, kv_heads, 2 * BLOCK, size).to(dtype)
        caches = [cache.repeat(blocks, 1, 1, 1) for _ in range(layers)]
        query = torch.randn(requests * tokens, heads, size).to(dtype)
        starts = torch.arange(requests + 1, dtype=torch.int32) * tokens
        lengths = torch.full((requests,), MANY_TOKENS, dtype=torch.int32)
        table, output = torch.arange(blocks, dtype=torch.int32).view(requests, -1), torch.empty_like(query)
        schedule = operations.cpu_attn_get_scheduler_metadata(
            requests, heads, kv_heads, size, lengths, dtype, starts, True, -1, isa, True
        )
        rest = (output, starts, lengths, size**-0.5, True, None, -1, table, 0.0, schedule, None)

        def attend() -> None:
            for one in caches:
                if isa == "vec" and "attention" in kernels.other_layers():
                    paged = one.view(blocks, kv_heads, BLOCK, -1)
                    torch.ops.cpuserve.attend(output, query, paged, starts, lengths, table, size**-0.5, 0, 0.0, None)
                else:
                    keys, values = one.chunk(2, dim=2)
                    operations.cpu_attention_with_kv_cache(query, keys, values, *rest)

        return attend

    layers = max(1, budget // (FEW_TOKENS * request_bytes))
    prompt, answers = seconds_for(attention(1, MANY_TOKENS, 1), attention(FEW_TOKENS, 1, layers))
    pair = 4 * heads * size
    rate, answering = pair * MANY_TOKENS**2 / 2 / prompt, answers / (FEW_TOKENS * layers)
    reading = max(answering - pair * MANY_TOKENS / rate, answering / 5)
    return {"attention_operations_per_second": rate, "cache_bytes_per_second": request_bytes / reading}


def time_call() -> dict[str, float]:
    """The engine's work between its kernels is such calls. The best time is the only one that repeats."""
    import torch

    tiny = torch.ones(1, 1, dtype=torch.int32)
    times = timeit.repeat(lambda: torch.ops.aten.add(tiny, tiny).view(-1).tolist(), number=CALLS, repeat=200)
    return {"call_seconds": min(times) / CALLS}


def busy_seconds(cpus: Iterable[int]) -> float:
    """What all processes, and a hypervisor's other guests, have taken of those CPUs so far."""
    rows = {name: ticks for name, *ticks in map(str.split, Path("/proc/stat").read_text().splitlines())}
    # The fourth and fifth are idle, and those after the eighth are counted twice.
    ticks = sum(int(tick) for cpu in cpus for tick in (*rows[f"cpu{cpu}"][:3], *rows[f"cpu{cpu}"][5:8]))
    return ticks / os.sysconf("SC_CLK_TCK")


def share_of_others(cpus: list[int]) -> Callable[[], float]:
    """Starts to count. The function tells what share of those CPUs has gone to other work since."""
    started, busy, own = time.monotonic(), busy_seconds(cpus), time.process_time()
    return lambda: (
        max(0, busy_seconds(cpus) - busy - time.process_time() + own) / (len(cpus) * (time.monotonic() - started))
    )


def main() -> None:
    order: Order = json.loads(sys.argv[1])
    # An idle engine may be beside this, and must not be the one killed for memory.
    Path("/proc/self/oom_score_adj").write_text("1000")
    # Work on any other core competes for memory too.
    every_cpu = sorted({*os.sched_getaffinity(0), *order["cpus"]})
    os.sched_setaffinity(0, order["cpus"])
    # OpenMP reads the affinity as PyTorch is imported, so no import of that comes earlier.
    import torch

    from .patches import kernels

    # Experts are timed as the linear layers that a token's share of them would make.
    os.environ[kernels.LAYERS_VARIABLE] = "attention" * ("attention" in os.environ.get(kernels.LAYERS_VARIABLE, ""))
    kernels.install()
    budget = min(MOST_BYTES, max(LEAST_BYTES, BYTES_PER_THREAD * len(order["cpus"])))
    others = share_of_others(order["cpus"]), share_of_others(every_cpu)
    with torch.inference_mode():
        found = time_products(order, budget) | time_attention(order, budget) | time_call()
    found["share_of_others"] = max(share() for share in others)
    print("\ncalibration", json.dumps({name: float(f"{value:.3g}") for name, value in found.items()}), flush=True)


if __name__ == "__main__":
    main()
