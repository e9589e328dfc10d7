"""The stand-in's worker: a child process that each token must pass through, as in vLLM."""

import ctypes
import json
import mmap
import os
import signal
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path


class EngineError(Exception):
    pass


class Engine:
    def __init__(self, options):
        self.options = options
        self.generated, self.running = 0, []
        # A file in the working directory makes the sickness outlast a restart.
        self.is_sick = Path(f"sick-{options.port}").exists()
        self._places = threading.Semaphore(options.max_num_seqs)
        self._turn = threading.Lock()
        orders, self._orders = os.pipe()
        self._replies, replies = os.pipe()
        self.worker = os.fork()
        if not self.worker:
            os.close(self._orders)
            work(orders, replies, cache_bytes(options))
        os.close(replies)
        os.close(orders)
        if not os.read(self._replies, 1):
            raise RuntimeError("The worker died while it started.")

    def suffer(self, fault):
        """A sick engine fails every request while its health URL answers."""
        self.is_sick |= fault == "sicken"
        if fault == "crash":
            os.kill(self.worker, signal.SIGKILL)

    @contextmanager
    def place(self):
        with self._places:
            self.running.append(None)
            try:
                yield
            finally:
                self.running.pop()

    def step(self, busy_seconds=0):
        with self._turn:
            with suppress(BrokenPipeError):
                os.write(self._orders, bytes([busy_seconds]))
            if not os.read(self._replies, 1) or self.is_sick:
                raise EngineError
            self.generated += 1

    def metrics(self):
        options = self.options
        config = json.loads(Path(options.model, "config.json").read_text())
        head_size = config["hidden_size"] // config["num_attention_heads"]
        token_bytes = config["num_hidden_layers"] * config["num_key_value_heads"] * head_size * 2
        token_bytes *= 4 if options.dtype == "float32" else 2
        blocks = cache_bytes(options) // (token_bytes * options.block_size)
        return (
            f'vllm:cache_config_info{{block_size="{options.block_size}",num_gpu_blocks="{blocks}"}} 1.0\n'
            f'vllm:num_requests_running{{engine="0"}} {len(self.running)}.0\n'
            f'vllm:generation_tokens_total{{engine="0"}} {self.generated}.0\n'
        )


def cache_bytes(options):
    return int(os.environ.get("VLLM_CPU_KVCACHE_SPACE", 0)) << 30 or options.kv_cache_memory_bytes


def bind_memory():
    """The calls of vLLM's CPU worker: to the node of the first CPU that it may run on, if that node is visible."""
    numa = ctypes.CDLL("libnuma.so.1", use_errno=True)
    numa.numa_parse_nodestring.restype = numa.numa_get_mems_allowed.restype = ctypes.c_void_p
    visible = os.environ["CPU_VISIBLE_MEMORY_NODES"].split(",")
    own = str(numa.numa_node_of_cpu(min(os.sched_getaffinity(0))))
    node = ctypes.c_void_p(numa.numa_parse_nodestring((own if own in visible else visible[0]).encode()))
    if numa.numa_migrate_pages(os.getpid(), ctypes.c_void_p(numa.numa_get_mems_allowed()), node) < 0:
        raise OSError(ctypes.get_errno(), "numa_migrate_pages failed")
    numa.numa_set_membind(node)


def work(orders, replies, size):
    # None by default, since most benches run more replicas than there is memory for. Several make a runaway.
    if os.environ.get("STANDIN_CACHE_COPIES"):
        bind_memory()
        _cache = mmap.mmap(-1, size * int(os.environ["STANDIN_CACHE_COPIES"]), mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
    alone = os.environ.get("VLLM_ENABLE_V1_MULTIPROCESSING") == "0"
    Path("/proc/self/comm").write_text("VLLM::EngineCore" if alone else "VLLM::Worker")
    os.write(replies, b".")
    while order := os.read(orders, 1):
        until = time.monotonic() + order[0]
        while time.monotonic() < until:
            pass
        os.write(replies, b".")
    os._exit(0)
