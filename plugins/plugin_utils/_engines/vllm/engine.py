"""vLLM's CPU back end, as the planner sees it."""

from __future__ import annotations

from ....module_utils._contracts.interface import Api, Interface
from ....module_utils._contracts.plan import Service
from ..._plan.engine import Advice, Setup
from ..._plan.wishes import ServiceRequest
from ..._settings.host import Host
from ..._settings.service import Tuned
from .advice import version_advice
from .choices import BLOCK_SIZE
from .interface import interface_for
from .setup import set_up
from .speed.weight_format import trial_arguments
from .support.limits import check_host
from .tuning import tuning_axes
from .wishes import read_wishes


class Vllm:
    name = "vllm"
    title = "vLLM"
    default_block_size = BLOCK_SIZE

    def check_host(self, host: Host) -> None:
        check_host(host)

    def set_up(self, request: ServiceRequest) -> Setup:
        return set_up(read_wishes(request))

    def version_advice(self, version: str) -> Advice:
        return version_advice(version)

    def interface(self, api: Api) -> Interface:
        return interface_for(api)

    def tuning_axes(self, untuned: Service, has_latency_targets: bool, may_use_fp8_cache: bool) -> list[list[Tuned]]:
        return tuning_axes(untuned, has_latency_targets, may_use_fp8_cache)

    def trial(self, service: Service, model_folder: str) -> list[str] | None:
        return trial_arguments(service, model_folder)
