"""Names for what decides a layer's kernel: how its weights are quantised, and the activation of experts."""

from __future__ import annotations

from ...._settings.model import Model, Scheme

# Of these, the schemes in the checkpoint tell which kernels vLLM will choose.
UNDERSTOOD_METHODS = ("awq", "gptq", "compressed-tensors", "auto-round", "modelopt", "fp8", "mxfp4", "mxfp8", "quark")


def scheme_name(scheme: Scheme) -> str:
    if not scheme.float:
        weights = f"INT{scheme.bits}"
        if scheme.bits == 4 and not scheme.activations:
            return weights
        return f"{weights} W{scheme.bits}A{8 if scheme.activations else 16}"
    if scheme.bits == 4:
        return "NVFP4" if scheme.group_size == 16 else "MXFP4"
    if scheme.bits != 8 or scheme.group_size == 32:
        return f"MXFP{scheme.bits}"
    return "FP8 W8A16" if not scheme.activations else "FP8 block" if scheme.group_size else "FP8"


def scheme_names(model: Model) -> set[str]:
    """Empty for plain weights, and for a method that we know nothing about."""
    quantization = model.quantization
    if quantization is None or not quantization.method.startswith(UNDERSTOOD_METHODS):
        return set()
    return {scheme_name(scheme) for scheme in quantization.all_schemes}


def expert_activation(model: Model) -> str:
    """vLLM's code for each family chooses it, whatever the config's hidden_act says."""
    text = model.config.get("text_config")
    limits = (text if isinstance(text, dict) else model.config).get("swiglu_limits")
    if model.model_type.startswith("step3") and isinstance(limits, list) and any(limits):
        return "swiglustep"
    if model.model_type.startswith("gemma"):
        return "gelu_tanh"
    return "swigluoai" if model.model_type == "gpt_oss" else "silu"
