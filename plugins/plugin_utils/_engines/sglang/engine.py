"""SGLang's plain PyTorch path on a CPU. It borrows PyTorch, and two kernels, from the host's vLLM."""

from __future__ import annotations

from ....module_utils._contracts.install import Overlay
from ....module_utils._contracts.interface import Api, Interface
from ....module_utils._contracts.plan import Instance
from ..._plan.engine import Setup
from ..._plan.resolved_settings import ServiceRequest
from ..hosting import GUARD_ENV, Distribution, Places, Start, copies_from_our_package, source_files
from ..pins import hashed
from ..plain import PlainEngine
from .interface import interface_for, log_patterns
from .setup import STEP_FLAG, TITLE, set_up

VERSION = "1.0.1"
# Its own requirements would bring CUDA. It imports only these besides what vLLM has, and never runs Triton.
REQUIREMENTS = [f"sglang=={VERSION}", "gguf==0.19.0", "meteorjson==3.13.0", "soundfile==0.14.0", "triton==3.9.0"]
PLUGIN = "cpuserve_sglang"


class Sglang(PlainEngine):
    name, title, own_version, step_flag = "sglang", TITLE, VERSION, STEP_FLAG
    default_block_size = 1

    def set_up(self, request: ServiceRequest) -> Setup:
        return set_up(request, self.base)

    def interface(self, api: Api) -> Interface:
        return interface_for(api, self.base.interface(api)["load_generator"])

    def distribution(self, vllm_version: str) -> Distribution:
        return self.base.distribution(vllm_version)

    def overlay(self, has_disk_cache: bool, dtype: str) -> Overlay:
        declaration = {
            f"{PLUGIN}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {PLUGIN}\nVersion: 1\n",
            f"{PLUGIN}-1.dist-info/entry_points.txt": f"[sglang.srt.plugins]\ncpuserve = {PLUGIN}:register\n",
        }
        modules = ("entrypoints.http_server", "managers.scheduler", "models.llama")
        return {
            "key": self.name,
            "title": f"{TITLE} {VERSION}",
            "requirements": REQUIREMENTS,
            "hashed_requirements": hashed(REQUIREMENTS),
            "code": source_files(f"{PLUGIN}.py", "cpuserve_meter.py") | copies_from_our_package() | declaration,
            "builder": None,
            "self_tests": [["-c", f"import {', '.join(f'sglang.srt.{name}' for name in modules)}"]],
            "logs": log_patterns(),
        }

    def start(self, instance: Instance, places: Places) -> Start:
        # Its processes meet in a file. Its distributed port would listen on every address, whatever --host says.
        env = instance["env"] | {"SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{places.scratch}/rendezvous"}
        words = [f"--model-path={places.uses['model']}", *instance["args"]]
        program = f"{places.program('python')} -m sglang.launch_server"
        return Start(program, [[word] for word in words], places.with_overlay(env | GUARD_ENV))
