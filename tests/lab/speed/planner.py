"""Times the planner on a mixed fleet, from plain input to plain JSON, refusals and their suggestions included."""

import gc
import random
import time

from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.registry import find_engine
from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.planner import plan_host
from support.planning import EIGHT_B, ENCODER, SEVENTY_B, SMALL, host

SETTINGS = [
    {},
    {"workload": "rag"},
    {"workload": "code", "concurrency": 24},
    {"max_model_len": "auto"},
    {"services": {"chat": {}, "embed": {"model": ENCODER, "cores": 2}}},
]


def fleet(size):
    chance = random.Random(size)
    for _ in range(size):
        gib, cores, nodes = chance.choice(
            [(15, 8, 1), (31, 16, 1), (62, 32, 1), (126, 64, 2), (251, 64, 2), (503, 128, 4)]
        )
        machine = host(gib - chance.random(), cores, chance.choice(["amx", "avx512", "avx2", "neon", "sve"]), nodes)
        yield {"host": machine, "model": chance.choice([SMALL, EIGHT_B, EIGHT_B, SEVENTY_B]), **chance.choice(SETTINGS)}


def timed(size):
    requests, refused = list(fleet(size)), 0
    gc.freeze()
    started = time.perf_counter()
    for request in requests:
        try:
            plan_host(find_engine, request)
        except Refusal:
            refused += 1
    seconds = time.perf_counter() - started
    print(f"{size:6} hosts, {refused} refused: {seconds:.2f} s")
    return seconds


def main():
    small, large = timed(1_000), timed(10_000)
    print(f"Ten times the hosts took {large / small:.1f} times as long.")
