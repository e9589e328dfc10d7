"""This machine's matrix rate and memory bandwidth, and the token rates that they allow."""

import json
import subprocess

from lab import oracle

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
    return json.loads(subprocess.check_output([oracle.VENV / "bin/python", "-c", PROBE, dtype]))


def best_rate(model, load, operations, bandwidth):
    """Prompts cost arithmetic; each later step costs that or one pass over 16-bit weights, whichever is more."""
    body = model["parameters"] - model["vocab_size"] * model["hidden_size"]
    prefill = 2 * body * load.input_tokens * load.concurrency / operations
    step = max(2 * model["parameters"] / bandwidth, 2 * model["parameters"] * load.concurrency / operations)
    return load.concurrency * load.output_tokens / (prefill + (load.output_tokens - 1) * step)
