"""What the speed benchmarks share: the traffic, the load generator, and engines as plain processes."""

import os
import statistics
import subprocess
import time
from contextlib import contextmanager

from ansible_collections.cpuserve.llm.plugins.module_utils._base.cpulist import parse_list
from ansible_collections.cpuserve.llm.plugins.module_utils._install.model_files import download_model
from ansible_collections.cpuserve.llm.plugins.module_utils._load.generator import Load, Target, generator_process
from ansible_collections.cpuserve.llm.plugins.module_utils._load.meter import client_figures
from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Hub
from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.interface import interface_for
from lab import BUILD, CHAT_MODEL, oracle
from lab.containers import two_cores
from support.local import running

MODEL = BUILD / "models" / CHAT_MODEL.partition("/")[2]
WARM_UP, LOADED, ALONE = Load(4, 4, 64, 8), Load(8, 16, 256, 64), Load(1, 3, 32, 48)
LOADS = 3


def prepare():
    """Everything that this process starts runs on the two cores that the containers get. Returns the model."""
    os.sched_setaffinity(0, parse_list(two_cores()))
    oracle.install_engine()
    model = describe(Hub(CHAT_MODEL, None, None, os.environ))
    download_model(Hub(CHAT_MODEL, model["revision"], None, os.environ), MODEL, model["files"], lambda _text: None)
    return model


def generator():
    target = Target(interface_for("chat"), str(MODEL), CHAT_MODEL)
    return generator_process(oracle.VENV / "bin/python", target, seed=0)


def rates(source, url, load):
    """Output tokens a second of each of the loads. Every contender gets the same prompts."""
    source.seed = load.concurrency * 100
    results = [client_figures(source.run(url, one, lambda: None), {}) for one in (WARM_UP, *[load] * LOADS)]
    if any(result["failed"] for result in results):
        raise RuntimeError(f"a request to {url} failed: {results}")
    return [result["tokens_per_second"] for result in results[1:]]


def shown(values):
    return f"{statistics.median(values):6.1f} ({min(values):.0f}-{max(values):.0f})"


def seconds_until_healthy(port, started, process=None):
    while Endpoint.local(port).request("/health")[0] != 200:
        if process and process.poll() is not None:
            raise RuntimeError(f"it did not start; see {BUILD / 'bench.log'}")
        time.sleep(0.2)
    return time.monotonic() - started


@contextmanager
def serving(command, port, env):
    """Yields the seconds that it took to start."""
    started, env = time.monotonic(), {"PATH": f"{oracle.VENV}/bin:/usr/bin:/bin", **env}
    streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
    with (BUILD / "bench.log").open("w") as log, running(command, env=env, stdout=log, **streams) as process:
        yield seconds_until_healthy(port, started, process)
