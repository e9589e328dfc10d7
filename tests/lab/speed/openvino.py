"""OpenVINO GenAI as an outside peer, in an environment of its own."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from lab import BUILD
from lab.speed import llama
from lab.speed.servers import HOME, Server, serving
from support.local import free_port

FOLDER = BUILD / "openvino"
PACKAGES = ("openvino-genai==2026.4.1.0", "nncf==3.4.0")
PROGRAM = [FOLDER / "venv/bin/python", "-P", Path(__file__).with_name("openvino_server.py")]
ENVIRONMENT = {"HOME": str(HOME)}


def prepare(model):
    if (FOLDER / model.name / "int8/openvino_model.bin").exists():
        return
    subprocess.run(["uv", "venv", "--quiet", "--clear", "--python=3.11", FOLDER / "venv"], check=True)
    # Without this package, it sends no usage reports.
    (FOLDER / "excludes.txt").write_text("openvino-telemetry\n")
    install = ["uv", "pip", "install", "--quiet", "--system-certs", f"--python={FOLDER}/venv"]
    subprocess.run([*install, f"--excludes={FOLDER}/excludes.txt", *PACKAGES], check=True)
    subprocess.run([*PROGRAM, "convert", llama.weights(model, "f16"), FOLDER / model.name], check=True, env=ENVIRONMENT)


@contextmanager
def server(model, precision):
    port = free_port()
    command = [*PROGRAM, "serve", FOLDER / model.name / precision, str(port)]
    with serving(f"openvino-{precision}", command, port, ENVIRONMENT) as session:
        yield Server(port, session, dict, {})
