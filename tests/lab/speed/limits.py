"""This machine's matrix rate and memory bandwidth, and the token rates that they allow."""

import json
import subprocess

from lab.engine import VENV
from lab.speed import isa

PROBE = """
import json, sys, time, torch
def best(work):
    times = []
    for _ in range(12):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
square = torch.randn(2048, 2048).to(getattr(torch, sys.argv[1]))
large = torch.ones(1 << 28)
print(json.dumps([2 * 2048**3 / best(lambda: square @ square), 4 * len(large) / best(large.sum)]))
"""


def measure(dtype):
    """Operations a second, and bytes read a second."""
    return json.loads(subprocess.check_output([VENV / "bin/python", "-c", PROBE, dtype], env=isa.held({})))


def best_rate(model, load, operations, bandwidth, weight_bytes):
    """Prompts cost arithmetic; each later step costs that or one pass over the weights, whichever is more."""
    body = model["parameters"] - model["vocab_size"] * model["hidden_size"]
    prefill = 2 * body * load.prompt_tokens * load.at_once / operations
    step = max(weight_bytes * model["parameters"] / bandwidth, 2 * model["parameters"] * load.at_once / operations)
    return load.at_once * load.answer_tokens / (prefill + (load.answer_tokens - 1) * step)
