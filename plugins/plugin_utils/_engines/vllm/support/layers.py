"""Which of a model's attention, experts and quantised layers go to our package's kernels, and which stay with vLLM."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .....module_utils._contracts.plan import WeightFormat
from ...._settings.host import Host
from ...._settings.model import Model, Scheme
from ..settings import VllmSettings
from ..versions import MEASURED_VERSIONS, QuantizationFacts, release
from .schemes import expert_activation, scheme_name, scheme_names

VARIABLE = "CPUSERVE_KERNELS"
PLAIN = "plain"
# The checkpoints that our kernels read, and our package's name for each of their schemes.
METHODS = ("awq", "gptq", "compressed-tensors", "fp8", "mxfp4")
SCHEMES = {"INT4": "w4a16", "MXFP4": "mxfp4", "INT8 W8A8": "w8a8", "FP8": "fp8", "FP8 block": "fp8", "FP8 W8A16": "fp8"}
SMALLEST_GROUP = 32
# vLLM has these kernels for linear layers. The first crawls. The second has not been timed against ours.
SLOW_IN_VLLM = {("INT8 W8A8", "avx2"), ("INT4", "avx512")}
# vLLM 0.35.0 leaves an empty weight in its place.
DROPS_W8A8_WEIGHTS = ("0.32.0", "0.33.0")
EXPERT_FLAGS = ("--enable-expert-parallel", "--moe-backend")
Kind = Literal["linear", "experts"]


class Layer(NamedTuple):
    kind: Kind
    scheme: str
    # As VARIABLE has it. None if we have no kernel for it.
    own_name: str | None


def layers_of(model: Model) -> list[Layer]:
    """All but the plain linear ones, which follow the weight format."""
    quantization = model.quantization
    has_plain_experts = model.experts and (not quantization or quantization.plain_experts)
    found = [Layer("experts", PLAIN, "experts")] if has_plain_experts else []
    for scheme in quantization.all_schemes if quantization and scheme_names(model) else ():
        # MXFP4 is for the experts alone, where a model has them.
        kinds: list[Kind] = [] if model.experts and scheme_name(scheme) == "MXFP4" else ["linear"]
        kinds += ["experts"] if model.experts and not has_plain_experts else []
        found += [Layer(kind, scheme_name(scheme), _own_name(model, scheme, kind)) for kind in kinds]
    return found


def reads_checkpoint(model: Model) -> bool:
    # vLLM has its own code for all of DeepSeek V4's layers.
    return model.model_type != "deepseek_v4" and (not model.quantization or model.quantization.method in METHODS)


def _own_name(model: Model, scheme: Scheme, kind: Kind) -> str | None:
    name, group = scheme_name(scheme), scheme.group_size
    if name not in SCHEMES or not reads_checkpoint(model) or (group and (group < SMALLEST_GROUP or group & group - 1)):
        return None
    # vLLM's loaders, which we rely on, take none of these.
    if name == "MXFP4" and model.model_type != "gpt_oss":
        return None
    if kind == "experts" and (name == "FP8 W8A16" or (name == "INT4" and not group)):
        return None
    return f"{SCHEMES[name]}_{kind}"


def isas_in_vllm(layer: Layer, model: Model, facts: QuantizationFacts) -> list[str]:
    """Those for which it has a kernel of its own."""
    if layer.kind == "linear":
        return facts.linear.get(layer.scheme, [])
    if not model.gated:
        return []
    usual = facts.experts | {PLAIN: facts.experts_by_activation["gelu_tanh"][PLAIN]}
    return facts.experts_by_activation.get(expert_activation(model), usual).get(layer.scheme, [])


def fails_with_adapters(layer: Layer, resolved: VllmSettings) -> bool:
    """Whether vLLM's kernel drops the weight that its adapters look for, as that for W8A8 does without AMX."""
    is_adapted = bool(resolved.settings.adapters) or "--enable-lora" in resolved.other_args
    drops = resolved.release.version in DROPS_W8A8_WEIGHTS and resolved.host.isa != "amx"
    return is_adapted and drops and (layer.kind, layer.scheme) == ("linear", "INT8 W8A8")


def cpu_obstacle(host: Host) -> str | None:
    if host.arch not in ("x86_64", "aarch64"):
        return f"our kernels are for x86-64 and Arm, and this CPU is {host.arch}"
    if host.arch == "aarch64" and host.cpu_flags is not None and "asimddp" not in host.cpu_flags:
        return "this CPU lacks Arm's dot product instructions"
    return None


def obstacle(resolved: VllmSettings, kind: str) -> str | None:
    """Why no layer of that kind can be ours."""
    if resolved.requested.weight_format == "native":
        return f"{resolved.origin('weight_format')} asks for native"
    if resolved.release.version not in MEASURED_VERSIONS:
        return f"our kernels for such layers have run on vLLM {MEASURED_VERSIONS[-1]}, not on {resolved.release}"
    if resolved.other_args.value("--quantization") == "moe_wna16":
        return "--quantization=moe_wna16 asks for vLLM's own"
    flag = next((flag for flag in EXPERT_FLAGS if kind == "experts" and flag in resolved.other_args), None)
    return f"{flag} is for vLLM's own experts" if flag else cpu_obstacle(resolved.host)


def best_in_ours(host: Host, model: Model, dtype: str, weight_format: WeightFormat) -> list[str]:
    """The names for VARIABLE, where nothing stands in their way."""
    in_vectors = host.arch == "x86_64" and host.isa != "amx"
    # On such a CPU, the planner's own choice would have been float16.
    is_left_alone = weight_format == "native" and (dtype == "float32" or (in_vectors and not host.has_bf16))
    is_left_alone |= model.transcribes or model.model_type == "deepseek_v4"
    # Embeddings must match those that are stored already, to the last digit.
    is_plain_attention = in_vectors and model.task == "generate" and model.caches and not model.latent
    names = ["attention"] if is_plain_attention and not is_left_alone else []
    for layer in layers_of(model):
        is_slow = layer.kind == "linear" and (layer.scheme, host.isa) in SLOW_IN_VLLM
        is_slow |= layer.scheme == PLAIN and (in_vectors or weight_format != "native")
        lacks = host.isa not in isas_in_vllm(layer, model, release(MEASURED_VERSIONS[-1]).table.quantization)
        names += [layer.own_name] if layer.own_name and (lacks or (is_slow and not is_left_alone)) else []
    return list(dict.fromkeys(names))


def own_layers(resolved: VllmSettings, dtype: str, weight_format: WeightFormat) -> list[str]:
    names = best_in_ours(resolved.host, resolved.model, dtype, weight_format)
    names += [one.own_name for one in layers_of(resolved.model) if one.own_name and fails_with_adapters(one, resolved)]
    return [name for name in dict.fromkeys(names) if not obstacle(resolved, name.rpartition("_")[2])]
