"""Where float32 pays with vLLM's own kernels. Dummy weights, eager, with oneDNN held to plain AVX-512."""

import json
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from lab import BUILD, oracle, shapes
from lab.speed.servers import wait_until_healthy

SIZES = {"135M": shapes.SMALL, "1.2B": shapes.ONE_B, "3.2B": shapes.THREE_B}
SETTINGS = {"weight_format": "native", "extra_env": {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE"}}


def rate(endpoint, at_once, prompt, answer):
    """These models have no tokenizer, which vllm bench serve needs."""
    bodies = [
        {"prompt": random.choices(range(5, 1000), k=prompt), "max_tokens": answer, "ignore_eos": True}
        for _ in range(at_once)
    ]
    started = time.monotonic()
    with ThreadPoolExecutor(at_once) as pool:
        if set(pool.map(lambda body: endpoint.request("/v1/completions", body, 3600)[0], bodies)) != {200}:
            raise RuntimeError("a request failed")
    return at_once * answer / (time.monotonic() - started)


def measure(config, dtype):
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        Path(scratch, "config.json").write_text(json.dumps(config))
        instance = oracle.dummy_plan(scratch, {"dtype": dtype, **SETTINGS}).services["default"].instances[0]
        with oracle.engine(Path(scratch), instance, BUILD / "bench.log") as process:
            wait_until_healthy(instance.port, process)
            endpoint = Endpoint.local(instance.port)
            rate(endpoint, 1, 8, 2)
            return rate(endpoint, 8, 48, 12), rate(endpoint, 1, 8, 12)


def main():
    oracle.install_engine()
    for name, config in SIZES.items():
        half, full = measure(config, "bfloat16"), measure(config, "float32")
        loaded, alone = (
            f"{two:.1f} against {one:.1f} tokens/s ({two / one:.2f}x)" for one, two in zip(half, full, strict=True)
        )
        print(f"{name}: float32 against bfloat16, loaded {loaded}; alone {alone}", flush=True)
