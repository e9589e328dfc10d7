"""What all contenders have in common, and vLLM as one: bare, or as the planner sets it up and behind our gateway."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ansible_collections.cpuserve.llm.plugins.module_utils._base.paths import folder_of
from ansible_collections.cpuserve.llm.plugins.module_utils._model.adapter import describe_adapter
from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.hosting import Places
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.registry import engine_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.gateway import host_gateway
from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.planner import Deployed
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.gateway import GatewaySettings
from lab import BUILD
from lab.engine import PLUGIN, VENV, engine_environment, random_adapter
from lab.oracle import session_processes
from lab.speed import isa
from support import local
from support.planning import plan_host

SERVED, ADAPTED, AT_ONCE, LENGTH = "model", "adapted", 8, 1024
# Compiled models stay here from one run to the next.
HOME = BUILD / ("bench-avx2" if isa.HELD else "bench")


@dataclass
class Server:
    port: int
    session: int
    # What its API needs in a request so that it reuses no earlier prompt, and so that it reports likely tokens by id.
    uncached: Callable[[], dict]
    logprobs: dict
    planned_bytes: int | None = None

    def memory(self):
        """Its own pages, and once the files that it maps. Plain PSS would depend on who shares those files."""
        own, mapped = 0, 0
        for process in session_processes(self.session):
            fields = (process / "smaps_rollup").read_text() + (process / "status").read_text()
            sizes = {name: int(size) * 1024 for name, size in re.findall(r"^(\w+):\s+(\d+) kB", fields, re.M)}
            own, mapped = own + sizes["Pss_Anon"] + sizes["Pss_Shmem"], max(mapped, sizes["RssFile"])
        return own + mapped

    def kernel_libraries(self):
        """Those that it has loaded, where there is one for each instruction set."""
        maps = "".join((process / "maps").read_text() for process in session_processes(self.session))
        return sorted(set(re.findall(r"vllm/_C\w*|kernels/\w+(?=\.so)|libzentorch|[\w-]+/bin/libggml-cpu", maps)))


def wait_until_healthy(port, process):
    while Endpoint.local(port).request("/health")[0] != 200:
        if process.poll() is not None:
            raise RuntimeError(f"{process.args[0]} did not start; see the logs in {HOME}")
        time.sleep(0.5)


@contextmanager
def serving(name, command, port, env):
    HOME.mkdir(exist_ok=True)
    streams, env = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}, isa.held(env)
    with (HOME / f"{name}.log").open("w") as log, local.running(command, env=env, stdout=log, **streams) as process:
        wait_until_healthy(port, process)
        yield process.pid


def vllm_server(port, session, planned_bytes=None):
    logprobs = {"logprobs": 20, "return_tokens_as_token_ids": True}
    return Server(port, session, lambda: {"cache_salt": os.urandom(8).hex()}, logprobs, planned_bytes)


@contextmanager
def bare_vllm(model):
    port = local.free_port()
    # Left alone it takes 92% of RAM, and warms up for longer than its own time limit. No step here is any larger.
    limits = [f"--max-model-len={LENGTH}", f"--max-num-batched-tokens={LENGTH}", f"--kv-cache-memory-bytes={2 << 30}"]
    command = [VENV / "bin/vllm", "serve", model, f"--served-model-name={SERVED}", "--host=127.0.0.1", f"--port={port}"]
    env = {"PATH": f"{VENV}/bin:/usr/bin:/bin", "HOME": str(HOME), "VLLM_NO_USAGE_STATS": "1"}
    env |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    # Upstream's own files cannot answer without this one patch.
    env |= {"PYTHONPATH": str(PLUGIN), "CPUSERVE_PATCHES": "slot_mapping"}
    # It would leave one core to its front end, which on two cores would be no fair contest.
    env |= {"VLLM_CPU_NUM_OF_RESERVED_CPU": "0"}
    with serving("bare", [*command, *limits], port, env) as session:
        yield vllm_server(port, session)


def _zentorch():
    """In a folder of its own, since vLLM uses it wherever it can import it."""
    folder = BUILD / "zentorch"
    install = ["uv", "pip", "install", "--quiet", "--system-certs", "--no-deps", f"--python={VENV}"]
    subprocess.run([*install, f"--target={folder}", "zentorch==2.13.0.1", "deprecated", "wrapt"], check=True)
    return folder


@contextmanager
def ours(model, draft=None, zentorch=False, adapter=None, overlay=None, program="", **settings):
    variables = {"port": local.free_port()}
    options = {"host": isa.host(), "model": describe(Folder(model)), "served_names": [SERVED], **variables}
    options |= {"max_model_len": LENGTH, "concurrency": AT_ONCE, "kv_cache_space": 2}
    options |= {"speculation": describe(Folder(draft))} if draft else {}
    options |= {"adapters": {ADAPTED: describe_adapter(Folder(adapter))}} if adapter else {}
    plan = plan_host(options | settings, deployed=Deployed(ports={"default-0": local.free_port()}))
    service = plan.services["default"]
    (replica,) = service.instances
    command = [VENV / "bin/vllm", "serve", model, *[f"--spec-model={draft}"] * bool(draft), *replica.args]
    command += ["--lora-modules", json.dumps({"name": ADAPTED, "path": str(adapter)})] if adapter else []
    listener = GatewaySettings(**variables).listener()
    planned = {"plan": plan, "states": {}, "listener": listener, "address": "here", "keeps_gateway": False}
    name, env = f"{service.weight_format}-{service.speculation}", engine_environment(HOME) | replica.env
    name += "-adapter" * bool(adapter)
    if overlay:
        scratch = Path(tempfile.mkdtemp(dir=BUILD))
        uses = {"kind": "venv", "runtime": "", "overlay": "", "model": str(folder_of(str(model)))}
        start = engine_of(service).start(replica, Places(uses, scratch, scratch))
        command = [VENV / "bin/python", *start.program.split()[1:], *(word for line in start.lines for word in line)]
        name, env = service.engine, env | start.env | {"PYTHONPATH": str(overlay), "CPUSERVE_PROGRAM": str(program)}
        # These come with vLLM's runtime, and another program's has none.
        env |= {"LD_PRELOAD": ""} if program else {}
    if zentorch:
        name, env["PYTHONPATH"] = f"{name}-zentorch", os.pathsep.join([env["PYTHONPATH"], str(_zentorch())])
    with (
        serving(name, command, replica.port, env) as session,
        tempfile.TemporaryDirectory() as folder,
        local.haproxy(host_gateway(planned, variables), Path(folder)),
    ):
        yield vllm_server(variables["port"], session, plan.memory_bytes)


@contextmanager
def with_adapter(model, name=SERVED):
    """Every request asks for that name: the adapter's, or the base model's."""
    with ours(model, adapter=random_adapter(model)) as server:
        yield replace(server, uncached=lambda: {**server.uncached(), "model": name})
