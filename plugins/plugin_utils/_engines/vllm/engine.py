"""vLLM's CPU back end, as the planner sees it."""

from __future__ import annotations

from collections.abc import Sequence

from ....module_utils._contracts.host import CalibrationProgram
from ....module_utils._contracts.install import Overlay
from ....module_utils._contracts.interface import Api, Interface
from ....module_utils._contracts.plan import Instance, Service, WeightFormat
from ....module_utils._model.formats import GGUF
from ..._base.refusal import Change, Refusal
from ..._hardware.cpus import Cpu
from ..._plan.engine import Advice, Kernels, Setup
from ..._plan.resolved_settings import RequestedValues, ServiceRequest
from ..._settings.host import Host
from ..._settings.model import Model
from ..._settings.service import Tuned
from ..hosting import Distribution, Places, Start
from .advice import version_advice
from .arguments.parsing import parse_arguments
from .choices import BLOCK_SIZE
from .distribution import distribution
from .interface import interface_for
from .process import disk_cache, package
from .process.start import start
from .settings import resolve_settings
from .setup import set_up
from .speed.calibration import calibration_program
from .speed.kernels import kernels_for, step_tokens
from .speed.weight_format import trial_arguments
from .support.limits import check_host
from .tuning import tuning_axes
from .versions import MEASURED_VERSIONS, release


class Vllm:
    name = "vllm"
    title = "vLLM"
    default_block_size = BLOCK_SIZE
    measured_versions: Sequence[str] = MEASURED_VERSIONS
    number_formats: Sequence[Change] = (
        *(Change(weight_format="auto", dtype=dtype) for dtype in (None, "float32", "bfloat16")),
        *(Change(weight_format=name, dtype=None) for name in ("float16", "int8", "int4")),
    )

    def __init__(self, engine_for_gguf: str) -> None:
        self._engine_for_gguf = engine_for_gguf

    def version(self, vllm_version: str) -> str:
        return vllm_version

    def check_host(self, host: Host) -> None:
        check_host(host)

    def set_up(self, request: ServiceRequest) -> Setup:
        if request.model.foreign_format == GGUF:
            text = f"{request.model.name} is in GGUF format, which vLLM's CPU back end does not load."
            raise Refusal("unsupported_model", f"{text} Set vllm_engine to {self._engine_for_gguf}.")
        return set_up(resolve_settings(request))

    def read_arguments(self, items: Sequence[str], where: str, version: str) -> tuple[RequestedValues, list[str]]:
        arguments = parse_arguments(items, where, release(version))
        return arguments.requested, list(arguments.others)

    def version_advice(self, version: str) -> Advice:
        return version_advice(version)

    def interface(self, api: Api) -> Interface:
        return interface_for(api)

    def tuning_axes(self, untuned: Service, has_latency_targets: bool, may_use_fp8_cache: bool) -> list[list[Tuned]]:
        return tuning_axes(untuned, has_latency_targets, may_use_fp8_cache)

    def trial(self, service: Service, model_folder: str) -> list[str] | None:
        return trial_arguments(service, model_folder)

    def kernels(
        self, host: Host, cpu: Cpu, model: Model, dtype: str, weight_format: WeightFormat, eager: bool
    ) -> Kernels:
        return kernels_for(host, cpu, model, dtype, weight_format, eager)

    def step_tokens(self, service: Service) -> int:
        return step_tokens(service)

    def calibration(self, service: Service, model: Model) -> CalibrationProgram | None:
        return calibration_program(service, model)

    def distribution(self, vllm_version: str) -> Distribution:
        return distribution(vllm_version)

    def overlay(self, has_disk_cache: bool, dtype: str) -> Overlay:
        return disk_cache.added_to(package.overlay(dtype)) if has_disk_cache else package.overlay(dtype)

    def environment(self, version: str) -> dict[str, str]:
        return package.patch_environment(version)

    def start(self, instance: Instance, places: Places) -> Start:
        return start(instance, places)
