"""Which kernels multiply a model's plain weights: vLLM's own, or those of our package, cpuserve_vllm."""

from __future__ import annotations

from .....module_utils._contracts.plan import Service, WeightFormat
from ...._base.refusal import Refusal
from ..settings import VllmSettings
from ..support import layers
from ..versions import MEASURED_VERSIONS

VARIABLE = "CPUSERVE_WEIGHT_FORMAT"
PATCH = "kernels"
# In nats for each token, against the model's own weights. Rounding to bfloat16 alone comes to about 0.001.
MOST_KL = {"int8": 0.02, "int4": 0.15}


def choose_weight_format(resolved: VllmSettings) -> WeightFormat:
    """For a service that computes in 16 bits. ``format_in`` gives the one for the dtype that it ends up with."""
    wanted, obstacle = resolved.requested.weight_format, _obstacle(resolved)
    if wanted:
        obstacle = obstacle or (_rounding_obstacle(resolved) if wanted in MOST_KL else None)
        if obstacle and wanted != "native":
            text = f"{resolved.origin('weight_format')} asks for {wanted}, but {obstacle}."
            raise Refusal("unsupported_feature", text, [{"weight_format": "auto"}])
        resolved.credit("weight_format")
        return wanted
    reason = obstacle or _reason_for_native(resolved)
    if reason:
        resolved.explain("weight_format", "rule", f"vLLM's own kernels multiply plain linear layers, because {reason}.")
        return "native"
    text = "The CPU has no native bf16, so weights stay in 16 bits and are multiplied in float32."
    resolved.explain("weight_format", "rule", text)
    return "float16"


def format_in(dtype: str, chosen: WeightFormat, resolved: VllmSettings) -> WeightFormat:
    """A float32 checkpoint would lose digits in 16 bits, which only the operator may ask for."""
    return "native" if dtype == "float32" and not resolved.is_exact("weight_format") else chosen


def environment(weight_format: WeightFormat, own_layers: list[str], resolved: VllmSettings) -> dict[str, str]:
    """Only a format that the planner chose may fall back."""
    formats = weight_format if resolved.is_exact("weight_format") else f"{weight_format},native"
    others = ",".join(own_layers)
    return ({} if weight_format == "native" else {VARIABLE: formats}) | ({layers.VARIABLE: others} if others else {})


def trial_arguments(service: Service, model_folder: str) -> list[str] | None:
    """Kernels with nothing to fall back on are tried before the host is touched."""
    first = service["instances"][0]
    weight_format = first["env"].get(VARIABLE, "")
    kernels = [weight_format] if weight_format in ("float16", *MOST_KL) else []
    kernels += sorted({name.split("_")[0] for name in first["env"].get(layers.VARIABLE, "").split(",") if "_" in name})
    if not kernels:
        return None
    options = [f"--most-kl={MOST_KL[weight_format]}", f"--dtype={service['dtype']}"] if weight_format in MOST_KL else []
    # vLLM takes any abbreviation of the flag.
    options += ["--trust-remote-code"] * any(word.replace("_", "-").startswith("--trust-r") for word in first["args"])
    return ["-m", "cpuserve_vllm.trial", ",".join(kernels), *options, model_folder]


def _obstacle(resolved: VllmSettings) -> str | None:
    if resolved.model.transcribes:
        return "the faster kernels are not made for Whisper"
    if not layers.reads_checkpoint(resolved.model):
        return f"the faster kernels do not read the weights of {resolved.model.name}"
    if not resolved.release.is_known or PATCH not in resolved.release.table.install.patches:
        return f"the collection has no plugin for {resolved.release}"
    return layers.cpu_obstacle(resolved.host)


def _rounding_obstacle(resolved: VllmSettings) -> str | None:
    if resolved.task != "generate":
        return "its effect on answers can be measured only for a model that generates text"
    if resolved.model.quantization:
        return f"{resolved.model.name} is quantised already"
    return layers.obstacle(resolved, "experts") if resolved.model.experts else None


def _reason_for_native(resolved: VllmSettings) -> str | None:
    if resolved.host.has_bf16:
        return "the CPU computes bfloat16 natively"
    if resolved.host.arch != "x86_64":
        return "the CPU computes float16 natively"
    if resolved.release.version not in MEASURED_VERSIONS:
        return f"the faster ones have not been run on {resolved.release}"
    return None
