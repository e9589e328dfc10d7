"""This machine's matrix rate and memory bandwidth, and the token rates that they allow."""

import json
import subprocess

from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.speed.work import shares_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.model import Model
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
    head = model["vocab_size"] * model["hidden_size"]
    body = model["parameters"] - head * (1 if model["tied_embeddings"] else 2)
    experts, routed, _towers = shares_of(Model(**model))
    used, touched = (body * (1 - experts * (1 - routed) ** tokens) for tokens in (1, load.at_once))
    prefill = 2 * used * load.prompt_tokens * load.at_once / operations
    step = max(weight_bytes * (touched + head) / bandwidth, 2 * (used + head) * load.at_once / operations)
    return load.at_once * load.answer_tokens / (prefill + (load.answer_tokens - 1) * step)
