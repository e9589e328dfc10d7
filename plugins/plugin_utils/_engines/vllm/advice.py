"""Warnings about what vLLM allows, but does slowly or in a way that the plan cannot account for."""

from __future__ import annotations

from ..._plan.allocation import Allocation
from ..._plan.engine import Advice
from .choices import Choices
from .settings import VllmSettings
from .support.schemes import scheme_names
from .versions import MEASURED_VERSIONS, known_versions, release

# They change the cache or the weights in ways that the planner does not model.
UNMODELLED_FLAGS = (
    *("--speculative-config", "--spec-", "--disable-sliding-window", "--disable-hybrid-kv-cache-manager", "--mamba-"),
    *("--kv-cache-dtype-skip-layers", "--enable-lora", "--quantization-config", "--kv-transfer-config"),
    *("--hf-config-path", "--safetensors-load-strategy", "--cpu-offload-", "--offload-", "--use-replayssm"),
    *("--ec-transfer-config", "--enable-return-routed-experts", "--mm-encoder-only"),
)


def unmodelled_flags(resolved: VllmSettings) -> list[str]:
    model, stored = resolved.model, resolved.settings.model
    # An override of the cache's shape may mean more to vLLM than we know, so the engine is not held to the plan.
    reshaped = not model.config or (stored is not None and model.caches != stored.caches)
    prefixes = (*UNMODELLED_FLAGS, *["--hf-overrides"] * reshaped, *["--quantization"] * (not model.quantization))
    return [flag for flag in resolved.other_args if flag.startswith(prefixes) and resolved.other_args.is_on(flag)]


def hides_metrics(resolved: VllmSettings) -> bool:
    return "--disable-log-stats" in resolved.other_args


def service_advice(setup: Choices, service: Allocation) -> Advice:
    resolved, model = setup.resolved, setup.resolved.model
    if unmodelled_flags(resolved):
        yield "unmodelled_argument", f"The plan's memory and blocks leave out {', '.join(unmodelled_flags(resolved))}."
    if hides_metrics(resolved):
        yield "no_metrics", "With --disable-log-stats, status, the alerts and the check of the cache have no figures."
    if model.task == "generate" and resolved.task == "embed" and resolved.traffic.embedding:
        yield "not_an_embedding_model", f"{model.name} was made to generate text, and will serve embeddings instead."
    yield from _dtype_advice(setup, service.sizing.dtype)
    is_in_vllm = "w8a8_linear" not in setup.own_layers(service.sizing.dtype)
    if resolved.host.lacks_16_bit_kernels and "INT8 W8A8" in scheme_names(model) and is_in_vllm:
        text = "With AVX2 alone, vLLM's kernel for INT8 W8A8 checkpoints writes answers many times slower than float32."
        yield "slow_quantization", f"{text} Ours is used where dtype and weight format are left to the planner."


def _dtype_advice(setup: Choices, dtype: str) -> Advice:
    resolved, host = setup.resolved, setup.resolved.host
    if resolved.sources.get("dtype") == "tuning":
        return  # a measurement outranks the rule
    if dtype == "bfloat16" and host.lacks_arm_bf16:
        text = "This Arm CPU has no BF16 instructions. In bfloat16, a vLLM that was built with them dies of SIGILL"
        yield "arm_without_bf16", f"{text}, and any other is slow. Prefer float16, or build vLLM on this CPU."
    elif dtype == "float16" and host.lacks_arm_bf16:
        return  # these CPUs compute it natively
    elif dtype == "float32" and host.has_bf16:
        yield "slow_dtype", "float32 is the slow dtype on a CPU with native bf16, and doubles weights and KV."
    elif dtype != "float32" and not host.has_bf16 and setup.weight_format(dtype) == "native":
        if setup.try_float32:
            yield "slow_dtype", "The CPU has no native bf16. float32 would be faster, but does not fit."
        elif resolved.requested.dtype:
            yield "slow_dtype", f"The CPU has no native bf16, so {dtype} is slower under load than float32."


def version_advice(version: str) -> Advice:
    if version not in MEASURED_VERSIONS:
        measured = " and ".join(MEASURED_VERSIONS)
        yield "untested_version", f"The sizing rules were checked on vLLM {measured}, not on {version}."
    if not release(version).is_known:
        text = f"The collection has no facts of vLLM {version}, only of {', '.join(known_versions())}"
        yield "unknown_version", f"{text}. Flags and architectures are not checked, so the engine may refuse them."
