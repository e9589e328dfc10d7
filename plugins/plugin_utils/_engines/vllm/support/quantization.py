"""Whether a version has kernels for a checkpoint's quantised weights on a CPU, and how they may be split."""

from __future__ import annotations

from collections.abc import Iterable

from ...._base.refusal import Refusal
from ...._settings.host import Host
from ...._settings.model import Model, Quantization
from ..settings import VllmSettings
from . import layers
from .schemes import expert_activation, scheme_name, scheme_names

FIX = "Choose the unquantised model. vllm_weight_format: int8 or int4 then makes it smaller."
GPU_ONLY_METHODS = ("bitsandbytes", "gguf", "exl2", "exl3", "hqq", "aqlm", "marlin", "eetq")
# A checkpoint's method -> what else --quantization may call it.
OTHER_NAMES = {"gptq": ("gptq_marlin", "auto_gptq", "marlin", "moe_wna16"), "awq": ("moe_wna16",)}
# With these, vLLM ignores that flag.
SELF_NAMING_METHODS = ("modelopt", "auto-round", "mxfp4")
# The last two are other kernels for the same files.
AWQ_PACKINGS = (None, "gemm", "exllama", "ipex")
# The INT4 kernel works on tiles of this many inputs and outputs.
INT4_TILE = 32


def check_quantization(resolved: VllmSettings, host: Host) -> None:
    _check_flag(resolved)
    model, quantization = resolved.model, resolved.model.quantization
    problem = quantization and (_method_problem(resolved, quantization) or _layout_problem(resolved, quantization))
    if problem:
        raise Refusal("unsupported_model", f"{model.name} cannot run here: {problem}")
    _check_kernels(resolved, host)
    if quantization and (not scheme_names(model) or quantization.method == "quark"):
        text = f"vLLM may have no CPU kernel for this model's {quantization.method} weights."
        resolved.warn("unknown_quantization", text)


def split_unit(model: Model) -> int:
    """Each rank's share of a layer's inputs must be whole groups, or it would get another rank's scales."""
    units = [1]
    for scheme in model.quantization.all_schemes if model.quantization and scheme_names(model) else ():
        name = scheme_name(scheme)
        if name in ("INT4", "INT4 W4A8", "FP8 block"):
            units += [scheme.group_size or 1, INT4_TILE if name == "INT4" else 1]
    return max(units)


def _check_flag(resolved: VllmSettings) -> None:
    named, model, facts = (
        resolved.other_args.value("--quantization"),
        resolved.model,
        resolved.release.table.quantization,
    )
    if named is None or not resolved.release.is_known:
        return
    if model.quantization:
        method = model.quantization.method
        if named in (method, *OTHER_NAMES.get(method, ())) or method.startswith(SELF_NAMING_METHODS):
            return
        problem = f"{model.name} is quantised with {method}. Remove the flag: vLLM reads the method from the model."
    elif named not in facts.methods:
        problem = f"{resolved.release} has no such method. Remove the flag, and name a quantised checkpoint."
    elif "int8" in named and not model.experts:
        return  # these quantise experts alone, and leave this model as it is
    elif named in (*facts.on_loading, "fp8", "experts_int8", "online"):
        problem = (
            "vLLM cannot quantise weights as they load on a CPU. Remove the flag, and name a quantised checkpoint."
        )
    elif "--hf-config-path" in resolved.other_args or named == "torchao":
        return
    else:
        problem = f"{model.name} is not quantised. Remove the flag, or name a checkpoint that was made with {named}."
    raise Refusal("unsupported_model", f"--quantization is {named:.40}, but {problem}")


def _method_problem(resolved: VllmSettings, quantization: Quantization) -> str | None:
    method, facts = quantization.method, resolved.release.table.quantization
    if method == "mlx":
        return f"it is an MLX checkpoint, for Apple's framework, and vLLM does not load those. {FIX}"
    listed = method in (*facts.methods, "auto-round", "unknown") or method.startswith("modelopt")
    if method in GPU_ONLY_METHODS or (resolved.release.is_known and not listed):
        return f"vLLM's CPU back end does not load {method:.40} weights. {FIX}"
    allowed = resolved.other_args.is_on("--allow-deprecated-quantization")
    if resolved.release.is_known and method in facts.deprecated and not allowed:
        return f"{resolved.release} has deprecated {method} weights. {FIX}"
    return None


def _layout_problem(resolved: VllmSettings, quantization: Quantization) -> str | None:
    method, packing = quantization.method, quantization.packing
    if not resolved.release.is_known:
        return None
    gptq = "Choose the unquantised model, or AWQ, or symmetric 4-bit GPTQ without desc_act."
    if any(scheme.reordered for scheme in quantization.schemes):
        key = "actorder" if method == "compressed-tensors" else "desc_act"
        return f"its weights are in activation order ({key}), which {resolved.release} loads on no CPU. {gptq}"
    if (method == "awq" and packing not in AWQ_PACKINGS) or (method == "gptq" and packing in ("marlin", "bitblas")):
        return f"its {method} weights are packed for the GPU kernel {packing:.40}. Choose the usual checkpoint of it."
    if method.startswith("modelopt") and packing and ("int" in packing or "awq" in packing):
        return f"vLLM does not load ModelOpt's {packing.upper():.40} weights. {FIX}"
    sizes = resolved.release.table.quantization.gptq_group_sizes
    for scheme in quantization.schemes if method == "gptq" else ():
        if not scheme.symmetric:
            return f"its GPTQ weights are asymmetric (sym is false), which vLLM does not load. {gptq}"
        if (scheme.group_size or -1) not in sizes:
            return f"its GPTQ groups have {scheme.group_size} weights, and vLLM takes {sizes}. {gptq}"
    return None


def _either(isas: Iterable[str]) -> str:
    """Name instruction sets as their makers do, as in "AMX, AVX-512 or RVV"."""
    *others, last = (isa.upper().replace("AVX512", "AVX-512") for isa in isas)
    return f"{', '.join(others)} or {last}" if others else last


def _check_kernels(resolved: VllmSettings, host: Host) -> None:
    model, facts = resolved.model, resolved.release.table.quantization
    for layer in layers.layers_of(model):
        isas, obstacle = layers.isas_in_vllm(layer, model, facts), layers.obstacle(resolved, layer.kind)
        if layer.own_name and not obstacle:
            continue
        if layers.fails_with_adapters(layer, resolved):
            why = f", and ours is not used, because {obstacle}" if layer.own_name else ""
            text = f"vLLM's kernel for the {layer.scheme} weights of {model.name} cannot take adapters{why}."
            raise Refusal("unsupported_feature", f"{text} Choose the unquantised model, or merge the adapters into it.")
        if host.isa in isas:
            continue
        lacks_gate = layer.kind == "experts" and not model.gated
        if not (resolved.release.is_known or lacks_gate) and (not isas or layer.scheme == layers.PLAIN):
            continue
        what = f"{layer.scheme} {'weights' if layer.kind == 'linear' else layer.kind}"
        if lacks_gate or (layer.kind == "experts" and expert_activation(model) in facts.experts_by_activation):
            what += f" with {expert_activation(model)}" if model.gated else " without a gate"
        if isas:
            needed, found = _either(isas), _either([str(host.isa)])
            problem = f"vLLM's kernel for {what} needs {needed} instructions, but this CPU has {found}."
        else:
            problem = f"{resolved.release} has no CPU kernel for {what}."
        fix = "Choose the unquantised model, or one in AWQ, GPTQ, W4A16 or FP8."
        if layer.own_name:
            other = "another model" if layer.scheme == layers.PLAIN else "the unquantised model"
            fix = f"Ours is not used, because {obstacle}. Change that, or choose {other}."
        raise Refusal("unsupported_model", f"{model.name} cannot run here: {problem} {fix}")
