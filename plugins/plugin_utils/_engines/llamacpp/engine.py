"""llama.cpp's server, for models in GGUF files."""

from __future__ import annotations

from pathlib import Path

from ....module_utils._contracts.install import Overlay
from ....module_utils._contracts.interface import Api, Interface
from ....module_utils._contracts.plan import Instance, WeightFormat
from ..._base.refusal import Refusal
from ..._hardware.cpus import Cpu
from ..._plan.engine import Kernels, Setup, WeightBytes
from ..._plan.resolved_settings import ServiceRequest
from ..._settings.host import Host
from ..._settings.model import Model
from ..hosting import ANY_SYSTEM, Distribution, Places, Start
from ..plain import PlainEngine
from ..relayed import relay_files
from .interface import interface_for, log_patterns
from .setup import STEP_FLAG, TITLE, set_up

COMMIT = "f5e6915c28f10330885fcb9243a93ae98d3115ab"
VERSION = COMMIT[:9]
LAUNCHER = "cpuserve_llamacpp"
# Some of these would download files during the build. The rest only make it longer.
SWITCHED_OFF = ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP", "USE_PREBUILT_UI", "OPENSSL", "SUBPROCESS")
OPTIONS = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DBUILD_SHARED_LIBS=OFF"]
DISTRIBUTION = Distribution(
    name="llama-server",
    title=TITLE,
    version=VERSION,
    release_url="https://github.com/ggml-org/llama.cpp/archive",
    archives={ANY_SYSTEM: f"{COMMIT}.tar.gz"},
    build=[
        ["cmake", "-S", "source", "-B", ".", *OPTIONS, *(f"-DLLAMA_{name}=OFF" for name in SWITCHED_OFF)],
        ["cmake", "--build", ".", "--target", "llama-server"],
    ],
    # Its smaller images have no Python for the relay. It publishes none for each commit.
    image="ghcr.io/ggml-org/llama.cpp:full",
    os_packages={"debian": ["cmake", "make"], "rhel": ["cmake", "make"]},
)


class Llamacpp(PlainEngine):
    name, title, own_version, step_flag = "llamacpp", TITLE, VERSION, STEP_FLAG
    default_block_size = 1

    def check_host(self, host: Host) -> None:
        if host.arch == "riscv64" and host.isa != "rvv":
            raise Refusal("unsupported_cpu", f"{TITLE} is built for RVV 1.0 on RISC-V, and this CPU lacks it.")

    def set_up(self, request: ServiceRequest) -> Setup:
        return set_up(request, self.base)

    def interface(self, api: Api) -> Interface:
        return interface_for(api)

    def kernels(self, host: Host, cpu: Cpu, model: Model, _dtype: str, _format: WeightFormat, eager: bool) -> Kernels:
        """In `make bench` it computes at about the rate of float32, whatever the weights' size."""
        size = model.quantized_bytes / model.parameters
        kernels = super().kernels(host, cpu, model, "float32", "native", eager)
        return kernels._replace(packed_bytes=WeightBytes(size, size, size))

    def distribution(self, vllm_version: str) -> Distribution:
        return DISTRIBUTION

    def overlay(self, has_disk_cache: bool, dtype: str) -> Overlay:
        launcher = Path(__file__).with_name("launcher.py").read_text(encoding="utf-8")
        return {
            "key": self.name,
            "title": "the relay",
            "requirements": [],
            "hashed_requirements": "",
            "code": {f"{LAUNCHER}.py": launcher, **relay_files()},
            "builder": None,
            "self_tests": [["-m", LAUNCHER, "check"]],
            "logs": log_patterns(),
        }

    def start(self, instance: Instance, places: Places) -> Start:
        lines = [[word] for word in (places.uses["model"], *instance["args"])]
        return Start(f"{places.program('python')} -m {LAUNCHER}", lines, places.with_overlay(instance["env"]))
