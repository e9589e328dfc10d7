"""The stand-in's worker: a child process that each token must pass through, as in vLLM."""

import json
import os
import threading
import time
from pathlib import Path

TOKEN_SECONDS = 0.02


class Engine:
    def __init__(self, options):
        self.options = options
        self.generated = 0
        self.places = threading.Semaphore(options.max_num_seqs)
        self._turn = threading.Lock()
        orders, self._orders = os.pipe()
        self._replies, replies = os.pipe()
        self.worker = os.fork()
        if not self.worker:
            os.close(self._orders)
            work(orders, replies)
        os.close(replies)

    def step(self, busy_seconds=0):
        time.sleep(TOKEN_SECONDS)
        with self._turn:
            os.write(self._orders, bytes([busy_seconds]))
            os.read(self._replies, 1)
            self.generated += 1

    def metrics(self):
        options = self.options
        config = json.loads(Path(options.model, "config.json").read_text())
        head_size = config["hidden_size"] // config["num_attention_heads"]
        token_bytes = config["num_hidden_layers"] * config["num_key_value_heads"] * head_size * 2
        token_bytes *= 4 if options.dtype == "float32" else 2
        budget = int(os.environ.get("VLLM_CPU_KVCACHE_SPACE", 0)) << 30 or options.kv_cache_memory_bytes
        blocks = budget // (token_bytes * options.block_size)
        return (
            f'vllm:cache_config_info{{block_size="{options.block_size}",num_gpu_blocks="{blocks}"}} 1.0\n'
            f'vllm:generation_tokens_total{{engine="0"}} {self.generated}.0\n'
        )


def work(orders, replies):
    alone = os.environ.get("VLLM_ENABLE_V1_MULTIPROCESSING") == "0"
    Path("/proc/self/comm").write_text("VLLM::EngineCore" if alone else "VLLM::Worker")
    while order := os.read(orders, 1):
        until = time.monotonic() + order[0]
        while time.monotonic() < until:
            pass
        os.write(replies, b".")
    os._exit(0)
