"""Starts real vLLM on random weights with the planner's own arguments, and compares blocks and memory."""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from ansible_collections.cpuserve.llm.plugins.module_utils._install.model_files import download_model
from ansible_collections.cpuserve.llm.plugins.module_utils._model.adapter import describe_adapter
from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder, Hub
from ansible_collections.cpuserve.llm.plugins.module_utils._service.proof import Endpoint
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.planner import Deployed
from lab import BUILD, shapes
from lab.engine import VENV, engine_environment, install_engine, on_its_python, random_adapter, random_checkpoint
from lab.speed import isa
from support.local import free_port
from support.planning import plan_host

MIB = 1 << 20
LAYOUTS = {
    "mha": (shapes.MHA, {}),
    "mqa": (shapes.MQA, {}),
    "head-size": (shapes.OWN_HEAD_SIZE, {"block_size": 64, "kv_cache_space": "700MiB"}),
    "sliding": (shapes.SLIDING, {}),
    "interleaved": (shapes.INTERLEAVED, {}),
    "unequal-pages": (shapes.UNEQUAL_PAGES, {}),
    "latent": (shapes.LATENT, {}),
    "linear-hybrid": (shapes.LINEAR_HYBRID, {}),
    "mamba-hybrid": (shapes.MAMBA_HYBRID, {}),
    "experts": (shapes.EXPERTS, {}),
    "fp8-kv": (shapes.MHA, {"kv_cache_dtype": "fp8"}),
    "two-ranks": (shapes.TINY, {"tensor_parallel_size": 2, "weight_format": "native"}),
}
SIZES = {
    f"{name}-{dtype}": (config, {"dtype": dtype, "weight_format": "native"})
    for name, config in (("135m", shapes.SMALL), ("1b", shapes.ONE_B))
    for dtype in ("bfloat16", "float32")
} | {"135m-compiled": (shapes.SMALL, {"enforce_eager": False})}
SIZES |= {
    f"1b-{name}-kernel": (shapes.ONE_B, {"weight_format": name, "concurrency": 4}) for name in ("float16", "int8")
}
LAYOUTS |= {
    f"{name}-{kind}": (config, {"weight_format": name, **more})
    for name in ("float16", "int8")
    for kind, config, more in (
        ("biases", shapes.BIASES, {}),
        ("hybrid", shapes.MAMBA_HYBRID, {}),
        ("two-ranks", shapes.TINY, {"tensor_parallel_size": 2}),
    )
}
LAYOUTS |= {
    f"{name}{kind}": (config, {"speculation": guesser, **more})
    for name, guesser in (("ngram", "ngram"), ("draft", shapes.DRAFT))
    for kind, config, more in (
        ("", shapes.MHA, {}),
        ("-biases-two-ranks", shapes.BIASES, {"tensor_parallel_size": 2}),
    )
}
# These are compiled, and started twice. The second start must compile nothing.
RESTARTS = {
    "restart-float16-ngram": (shapes.BIASES, {"weight_format": "float16", "speculation": "ngram"}),
    "restart-int8-draft": (shapes.BIASES, {"weight_format": "int8", "speculation": shapes.DRAFT}),
}
# Each of our ways with experts. "stored" is the layout of a checkpoint to write, since loading it is under test.
PATHS = {
    **{
        name: (shapes.SMALL_QWEN3_MOE, {"weight_format": name, "stored": "plain"})
        for name in ("float16", "int8", "int4")
    },
    **{name: (shapes.SMALL_QWEN3_MOE, {"stored": name}) for name in ("awq", "fp8", "w8a8")},
    "mxfp4": (shapes.SMALL_GPT_OSS, {"stored": "mxfp4"}),
}
for path, (config, options) in PATHS.items():
    LAYOUTS[f"experts-{path}-ranks-adapter"] = (config, options | {"tensor_parallel_size": 2, "adapters": True})
    RESTARTS[f"restart-experts-{path}"] = (config, options)
# Layers of Qwen3-30B-A3B with a quarter of its experts. In 16 bits, these would not fit in the plan for int4.
SIZES |= {
    f"30b-layers-{name}": (
        shapes.QWEN3_30B | {"num_hidden_layers": layers, "num_experts": 32, "vocab_size": 32000},
        PATHS[name][1] | {"concurrency": 4, "kv_cache_space": "256MiB", "max_model_len": 1024},
    )
    for name, layers in (("int4", 12), ("awq", 4))
}
RESTARTS = {name: (config, options | {"enforce_eager": False}) for name, (config, options) in RESTARTS.items()}
COMPILED, RELOADED = "saved AOT compiled function", "Directly load AOT compilation"
# The warm-up needs a real model's image processor. The media cache is off, since it would hide a shortfall.
IMAGES = {
    "images": (
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        {"enforce_eager": False, "cores": 1, "extra_args": ["--load-format=dummy", "--mm-processor-cache-gb=0"]},
    )
}
# The kernel may drop these at any time.
CHECKPOINT_PAGES = re.compile(r"\.safetensors\n(?:.*\n){4}Pss: +(\d+)")
CASES = LAYOUTS | SIZES | IMAGES | RESTARTS


def session_processes(session):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has just exited
            if os.getsid(int(process.name)) == session:
                yield process


def summed_pss(session):
    total = 0
    for process in session_processes(session):
        with suppress(OSError, TypeError):
            total += int(re.search(r"^Pss:\s+(\d+)", (process / "smaps_rollup").read_text(), re.M)[1]) * 1024
            if ".safetensors" in (process / "maps").read_text():
                total -= 1024 * sum(map(int, CHECKPOINT_PAGES.findall((process / "smaps").read_text())))
    return total


@contextmanager
def engine(folder, instance, log):
    env = isa.held(engine_environment(folder) | instance.env)
    with log.open("w") as output:
        draft = [f"--spec-model={folder}/draft"] if (folder / "draft").exists() else []
        command = [VENV / "bin/vllm", "serve", folder, *draft, *instance.args]
        command += ["--lora-modules", f"adapted={folder}/../plain-lora"] * ("--enable-lora" in instance.args)
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output, start_new_session=True)
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, 9)
        process.wait()


def measure(name, folder, service, prompt_tokens):
    """The cache's labels, and the peak from the start through as many sampled requests as the plan admits."""
    instance, log = service.instances[0], BUILD / f"oracle-{name}.log"
    endpoint, peak, chance = Endpoint(f"http://127.0.0.1:{instance.port}"), 0, random.Random(0)
    with engine(folder, instance, log) as process, ThreadPoolExecutor(instance.max_requests) as pool:
        while endpoint.request("/health")[0] != 200:
            if process.poll() is not None:
                raise RuntimeError(f"vLLM did not start; see {log}")
            peak = max(peak, summed_pss(process.pid))
            time.sleep(0.5)
        sampling = {"max_tokens": 16, "ignore_eos": True, "temperature": 0.8, "top_p": 0.9}
        prompts = [chance.choices(range(5, 1000), k=prompt_tokens) for _ in range(instance.max_requests)]
        bodies = [{"prompt": prompt, **sampling} for prompt in prompts]
        bodies[0] |= {"model": "adapted"} if "--enable-lora" in instance.args else {}
        replies = [pool.submit(endpoint.request, "/v1/completions", body, 3600) for body in bodies]
        while not all(reply.done() for reply in replies):
            peak = max(peak, summed_pss(process.pid))
            time.sleep(0.3)
        if any(reply.result()[0] != 200 for reply in replies):
            raise RuntimeError(f"a request failed; see {log}")
        info = re.search(r"^vllm:cache_config_info\{(.*)\}", endpoint.request("/metrics")[1], re.M)[1]
    return dict(re.findall(r'(\w+)="([^"]*)"', info)), peak


def restart(name, folder, service):
    log = BUILD / f"oracle-{name}.log"
    models = log.read_text().count(COMPILED)
    measure(name, folder, service, 160)
    if not models or (log.read_text().count(RELOADED), log.read_text().count(COMPILED)) != (models, 0):
        raise RuntimeError(f"it did not load its {models} compiled models again; see {log}")


def dummy_plan(folder, options):
    loading = [] if any(folder.glob("*.safetensors")) else ["--load-format=dummy"]
    dummy = {"enforce_eager": True, "extra_args": [*loading, "--skip-tokenizer-init"]}
    request = {"host": isa.host(), "model": describe(Folder(str(folder))), "kv_cache_space": 1, "dtype": "bfloat16"}
    # A fresh port, or an engine left from an interrupted run would answer in this one's place.
    return plan_host(request | dummy | options, deployed=Deployed(ports={"default-0": free_port()}))


def write_metadata(folder, model):
    """From a config of our own, or from all but the weights of a Hub model."""
    if isinstance(model, dict):
        (folder / "config.json").write_text(json.dumps(model))
        return
    hub = Hub(model, None, None, os.environ)
    files = [file for file in describe(hub)["files"] if not file["path"].endswith(".safetensors")]
    download_model(hub, folder, files, lambda _text: None)


def check(name, config, options):
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        folder, options = Path(scratch), dict(options)
        if layout := options.pop("stored", None):
            plain = random_checkpoint(folder, config, *{layout} - {"plain"})
            folder /= layout
            if name == "30b-layers-int4":
                on_its_python("split_layer.py", folder)
            if options.get("adapters"):
                options["adapters"] = {"adapted": describe_adapter(Folder(random_adapter(plain)))}
        else:
            write_metadata(folder, config)
        if isinstance(options.get("speculation"), dict):
            (folder / "draft").mkdir()
            write_metadata(folder / "draft", options["speculation"])
            options["speculation"] = describe(Folder(f"{folder}/draft"))
        plan = dummy_plan(folder, options)
        service = plan.services["default"]
        labels, peak = measure(name, folder, service, 256 if name in SIZES else 160)
        if name in RESTARTS:
            restart(name, folder, service)
    planned = (service.block_size, service.instances[0].kv_blocks, service.longest_request_blocks)
    blocks = int(labels["num_gpu_blocks"])
    found = (int(labels["block_size"]), blocks, round(blocks / float(labels["kv_cache_max_concurrency"])))
    over = plan.memory_bytes - peak
    # The plan for int4 allows for two layers that wait to be converted, on top of all that a running engine holds.
    spare = max(0.15 * peak, (1024 if name == "30b-layers-int4" else 768) * MIB)
    passed = planned == found and over >= 0 and (name not in SIZES or over <= spare)
    memory = f"memory {plan.memory_bytes // MIB} MiB planned, {peak // MIB} measured ({over / peak:+.1%})"
    return passed, f"block size, count and longest request {planned} planned, {found} found; {memory}"


def main(names):
    install_engine()
    failures = 0
    for name in names or CASES:
        try:
            passed, text = check(name, *CASES[name])
        except Refusal as refusal:
            print(f"skipped {name:15} {refusal.text}", flush=True)
            continue
        except RuntimeError as error:
            passed, text = False, str(error)
        failures += not passed
        print(f"{'ok' if passed else 'FAILED':7} {name:15} {text}", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
