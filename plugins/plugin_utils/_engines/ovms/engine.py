"""OpenVINO Model Server. All of this follows its documentation and source: the server itself has not been run."""

from __future__ import annotations

from ....module_utils._contracts.install import Overlay
from ....module_utils._contracts.interface import Api, Interface
from ....module_utils._contracts.plan import Instance
from ..._plan.engine import Advice, Setup
from ..._plan.resolved_settings import ServiceRequest
from ..hosting import Distribution, Places, Start, source_files
from ..pins import hashed
from ..plain import PlainEngine
from ..relayed import relay_files
from .interface import interface_for, log_patterns
from .setup import BLOCK_SIZE, STEP_FLAG, TITLE, set_up

VERSION = "2026.3.0"
LAUNCHER = "cpuserve_ovms"
# The builds without Python drop the system message, and cannot use tools.
DISTRIBUTION = Distribution(
    name="ovms",
    title=TITLE,
    version=VERSION,
    release_url="https://github.com/openvinotoolkit/model_server/releases/download",
    archives={
        f"{system}-x86_64": f"v{VERSION.removesuffix('.0')}/ovms_{build}_{VERSION}_python_on.tar.gz"
        for system, build in {"ubuntu-22.04": "ubuntu22", "ubuntu-24.04": "ubuntu24", "rhel-9": "redhat"}.items()
    },
    os_packages={"debian": ["libxml2", "curl"], "rhel": ["compat-openssl11"]},
)
# For chat templates.
REQUIREMENTS = ["Jinja2==3.1.6", "MarkupSafe==3.0.2"]


class Ovms(PlainEngine):
    name, title, own_version, step_flag = "ovms", TITLE, VERSION, STEP_FLAG
    default_block_size = BLOCK_SIZE

    def set_up(self, request: ServiceRequest) -> Setup:
        return set_up(request, self.base)

    def version_advice(self, _version: str) -> Advice:
        text = f"{TITLE} itself has not been run with this collection, only the library inside it."
        yield "untested_engine", f"{text} Its cache is sized from that library, and the rest follows its documentation."

    def interface(self, api: Api) -> Interface:
        return interface_for(api)

    def distribution(self, vllm_version: str) -> Distribution:
        return DISTRIBUTION

    def overlay(self, has_disk_cache: bool, dtype: str) -> Overlay:
        return {
            "key": self.name,
            "title": "Jinja, for chat templates",
            "requirements": REQUIREMENTS,
            "hashed_requirements": hashed(REQUIREMENTS),
            "code": source_files(f"{LAUNCHER}.py") | relay_files(),
            "builder": None,
            "self_tests": [["-m", LAUNCHER, "check"]],
            "logs": log_patterns(),
        }

    def start(self, instance: Instance, places: Places) -> Start:
        words = [places.uses["model"], f"{places.scratch}/model", *instance["args"]]
        program = f"{places.program('python')} -m {LAUNCHER}"
        return Start(program, [[word] for word in words], places.with_overlay(instance["env"]))
