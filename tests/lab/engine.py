"""Real vLLM on this machine, as the role installs it, for the tests and benchmarks that need no host."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

from ansible_collections.cpuserve.llm.plugins.module_utils._install.engine_python import Python
from ansible_collections.cpuserve.llm.plugins.module_utils._install.model_files import download_model
from ansible_collections.cpuserve.llm.plugins.module_utils._install.staging import add_code
from ansible_collections.cpuserve.llm.plugins.module_utils._install.venv import preloads
from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Hub
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.pins import PINS
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.distribution import wheel as official_wheel
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.process import package
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.service import TESTED_VERSION
from lab import BUILD, CHAT_MODEL, ROOT, locked, wheels

VENV = BUILD / "engine"
PLUGIN = BUILD / "engine-plugin"
PYTHON = Python([str(VENV / "bin/python")], {})


@locked("benches")
def install_engine():
    wheel = wheels.local_wheel()
    if not (VENV / "bin/vllm").exists() or (VENV / "bin/vllm").stat().st_mtime < wheel.stat().st_mtime:
        pins = [f"--{kind}={PINS}/{TESTED_VERSION}-{kind}.txt" for kind in ("constraints", "excludes")]
        subprocess.run(["uv", "venv", "--quiet", "--clear", "--python=3.11", VENV], check=True)
        install = ["uv", "pip", "install", "--quiet", "--system-certs", f"--python={VENV}"]
        subprocess.run([*install, *pins, wheel, wheels.torch_wheel("3.11")], check=True)
    overlay = package.overlay("float32")
    stamp = PLUGIN / hashlib.sha256(repr((overlay["code"], (VENV / "bin/vllm").stat().st_mtime)).encode()).hexdigest()
    if not stamp.exists():
        shutil.rmtree(PLUGIN, ignore_errors=True)
        add_code(overlay, PYTHON, PLUGIN)
        stamp.touch()


@locked("models")
def downloaded(name):
    """The folder of a Hub model."""
    folder, model = BUILD / "models" / name.partition("/")[2], describe(Hub(name, None, None, os.environ))
    download_model(Hub(name, model["revision"], None, os.environ), folder, model["files"], lambda _text: None)
    return folder


def add_tokenizer(folder):
    """For a model with random weights, whose vocabulary has 49,152 tokens."""
    for file in downloaded(CHAT_MODEL).glob("tokenizer*"):
        shutil.copy(file, folder)


def on_its_python(script, *arguments, given=None):
    """The script may read JSON, and write some."""
    command = [VENV / "bin/python", "-P", ROOT / "tests/lab" / script, *arguments]
    return json.loads(subprocess.check_output(command, input=json.dumps(given), text=True) or "null")


def random_checkpoint(folder, config, *layouts):
    """Writes FOLDER/plain, which it returns, and a quantised copy beside it for each of quantise.py's layouts."""
    plain = folder / "plain"
    plain.mkdir(parents=True, exist_ok=True)
    (plain / "config.json").write_text(json.dumps(config))
    on_its_python("random_weights.py", plain)
    if layouts:
        on_its_python("quantise.py", plain, folder, *layouts)
    return plain


@locked("adapter")
def random_adapter(model):
    """The folder of a LoRA adapter for the model in that folder."""
    folder, tools = model.with_name(f"{model.name}-lora"), BUILD / "peft"
    if not (folder / "adapter_config.json").exists():
        install = ["uv", "pip", "install", "--quiet", "--system-certs", "--no-deps", f"--python={VENV}"]
        subprocess.run([*install, f"--target={tools}", "peft", "accelerate"], check=True)
        script = [VENV / "bin/python", "-P", ROOT / "tests/lab/lora.py", model, folder]
        subprocess.run(script, env={"PYTHONPATH": str(tools), "HF_HUB_OFFLINE": "1"}, check=True)
    return folder


def engine_environment(home):
    return {
        "PATH": f"{VENV}/bin:/usr/bin:/bin",
        "HOME": str(home),
        "LD_PRELOAD": ":".join(map(str, preloads(VENV, Path("/"), official_wheel(TESTED_VERSION)))),
        "PYTHONPATH": str(PLUGIN),
        **package.patch_environment(TESTED_VERSION),
    }
