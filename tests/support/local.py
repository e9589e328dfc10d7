"""Stand-in engines and real HAProxy as plain processes on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from ansible_collections.cpuserve.llm.plugins.module_utils._service.proof import Endpoint
from lab import ROOT


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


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
def haproxy(gateway, folder):
    """The gateway's own files, with its sockets and its log in ``folder``."""
    for name, text in gateway.files().items():
        (folder / name).write_text(text.replace(f"/run/cpuserve-{gateway.name}", str(folder)))
    command = ["haproxy", "-db", "-f", folder / "haproxy.cfg"]
    with (folder / "log").open("w") as log, running(command, stdout=log) as process:
        wait_until_healthy(gateway.listener.port)
        yield process
