"""Stand-in engines and real HAProxy as plain processes on loopback."""

import itertools
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ansible_collections.cpuserve.llm.plugins.module_utils._gateway.listener import url_of
from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from lab import ROOT

# Below those that the kernel gives to outgoing connections, and a range for each of pytest's workers.
FIRST_PORT = 23000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw6")[2:]) % 7)
PORTS = itertools.islice(itertools.cycle(range(FIRST_PORT, FIRST_PORT + 1000)), os.getpid() % 1000, None)


def free_port():
    for port in PORTS:
        with suppress(OSError), socket.create_server(("", port)):
            return port
    raise AssertionError("PORTS has no end")


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def wait_until_healthy(port):
    wait_until(lambda: Endpoint(f"http://127.0.0.1:{port}").request("/health")[0] == 200)


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, 9)


def standin(model_folder, instance):
    command = [sys.executable, "-m", "vllm.server", "serve", model_folder, *instance["args"]]
    return running(command, env={"PYTHONPATH": str(ROOT / "tests/lab/standin"), **instance["env"]})


@contextmanager
def haproxy(gateway, folder, statuses=(200,)):
    """The gateway and its reader, from their own files, with their sockets and their log in ``folder``."""
    write_gateway(gateway, folder)
    with (folder / "log").open("w") as log, ExitStack() as stack:
        reader, process = (
            stack.enter_context(running(["haproxy", "-db", "-f", folder / config], stdout=log))
            for config in ("reader.cfg", "haproxy.cfg")
        )
        wait_until((folder / "run-reader/requests.sock").exists)
        wait_until(lambda: Endpoint(url_of(gateway.listener), validate_certs=False).request("/health")[0] in statuses)
        process.reader = reader
        yield process


def write_gateway(gateway, folder):
    for sockets in ("run", "run-reader"):
        (folder / sockets).mkdir(exist_ok=True)
    for name, text in gateway.files().items():
        (folder / name).write_text(text.replace(f"/run/cpuserve-{gateway.name}", str(folder / "run")))


def peak_memory(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[1]) << 10
