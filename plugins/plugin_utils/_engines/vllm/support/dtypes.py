"""The dtypes that a model cannot run in, on a given CPU."""

from __future__ import annotations

from ...._settings.host import Host
from ..settings import VllmSettings
from .schemes import scheme_names


def dtype_problem(dtype: str, resolved: VllmSettings, host: Host) -> str | None:
    model, schemes = resolved.model, scheme_names(resolved.model)
    if dtype == "bfloat16":
        return None
    if dtype == "float16" and model.model_type in resolved.release.table.models.no_float16:
        return f"vLLM refuses float16 for {model.model_type} models, which overflow in it"
    if model.linear_attention:
        return "vLLM's CPU kernel for this model's linear attention takes bfloat16 alone"
    if model.latent and host.isa == "amx":
        return "vLLM's AMX kernel for latent attention takes bfloat16 alone"
    if dtype == "float16":
        only_bfloat16 = schemes & ({"FP8 block", "MXFP4"} if host.isa == "amx" else {"MXFP4"})
        return f"vLLM's CPU kernel for {min(only_bfloat16)} weights takes no float16" if only_bfloat16 else None
    takes_float32 = {"INT4 W4A8"} if host.isa == "amx" else {"INT4 W4A8", "INT8 W8A8"}
    only_16_bits = schemes - takes_float32
    return f"vLLM's kernel for {min(only_16_bits)} weights on this CPU crashes in float32" if only_16_bits else None


def best_dtype(resolved: VllmSettings, host: Host) -> str:
    """Of those that the model can run in, the smallest that the CPU has instructions for."""
    preferred = ("float16", "float32") if host.lacks_arm_bf16 else ()
    return next((dtype for dtype in preferred if not dtype_problem(dtype, resolved, host)), "bfloat16")
