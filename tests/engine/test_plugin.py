"""Runs tests/plugin, which needs PyTorch and vLLM, on the engine's own Python."""

import json
import platform
import subprocess

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.interface import ROUTES
from lab import BUILD, ROOT
from lab.engine import VENV, engine_environment


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernels are for x86-64")
def test_the_package_that_runs_inside_vllm(tmp_path):
    # Beside the engine's environment, which stays as a user gets it.
    tools, env = BUILD / "engine-pytest", engine_environment(tmp_path)
    install = ["uv", "pip", "install", "--quiet", "--system-certs", f"--python={VENV}", f"--target={tools}"]
    subprocess.run([*install, f"pytest=={pytest.__version__}"], check=True)
    env |= {"PYTHONPATH": f"{env['PYTHONPATH']}:{tools}", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    env["GATEWAY_ROUTES"] = json.dumps(ROUTES)
    tests = ROOT / "tests/plugin"
    command = [VENV / "bin/python", "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--confcutdir={tests}", tests]
    done = subprocess.run(command, env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
