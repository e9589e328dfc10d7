"""What vLLM's CPU back end is known not to run."""

from __future__ import annotations

from .host import Host
from .model import Model, Quantization
from .refusal import Refusal

ISAS = {
    "x86_64": ("amx", "avx512", "avx2"),
    "aarch64": ("sve", "neon"),
    "riscv64": ("rvv", "none"),
    "ppc64le": ("vsx",),
    "s390x": ("vxe",),
}
MISSING_ISA = {
    "x86_64": "The CPU has no AVX2. On a virtual machine, pass the host's CPU model through.",
    "s390x": "The CPU has no VXE. vLLM needs a z14 or later.",
}
HEAD_SIZES = (32, 64, 80, 96, 112, 128, 160, 192, 224, 256, 512)
NO_FLOAT16 = ("gemma2", "gemma3_text", "glm4")
# The shared-memory all-reduce handles these group sizes alone.
PARALLEL_SIZES = (1, 2, 3, 4, 8)
VOCABULARY_PADDING = 64
# Weight scheme -> the ISAs whose library has a kernel for it.
KERNELS = {
    "FP8": ("amx",),
    "MXFP4": ("amx",),
    "INT8 W8A8": ("amx", "avx512", "avx2", "sve", "neon", "vsx", "vxe"),
    "INT4 W4A8": ("sve", "neon"),
    "INT4": ("amx", "avx512", "rvv", "vsx", "vxe"),
}
GPU_ONLY_METHODS = ("bitsandbytes", "gguf", "exl2", "exl3", "hqq", "aqlm", "marlin", "eetq")


def check_host(host: Host) -> None:
    if host.arch is None or host.isa is None:
        text = "The CPU's architecture or instruction set is unknown. Give arch and isa in the host's facts."
        raise Refusal("unknown_cpu", text)
    if host.arch not in ISAS:
        raise Refusal("unsupported_cpu", f"vLLM does not run on {host.arch}. It needs one of {', '.join(ISAS)}.")
    if host.isa not in ISAS[host.arch]:
        wrong = f"On {host.arch}, vLLM needs isa to be one of {', '.join(ISAS[host.arch])}, but it is {host.isa}."
        raise Refusal("unsupported_cpu", MISSING_ISA.get(host.arch, wrong) if host.isa == "none" else wrong)


def check_model(model: Model, host: Host) -> None:
    problem = _architecture_problem(model) or (model.quantization and _kernel_problem(model.quantization, host))
    if problem:
        raise Refusal("unsupported_model", f"{model.name} cannot run here: {problem}")


def check_dtype(dtype: str, model: Model) -> None:
    if dtype == "float16" and model.model_type in NO_FLOAT16:
        text = f"vLLM refuses float16 for {model.model_type} models, which overflow in it. Use bfloat16."
        raise Refusal("unsupported_dtype", text, [{"dtype": "bfloat16"}])


def fp8_cache_problem(model: Model, host: Host) -> str | None:
    if not host.has_avx512:
        return f"it needs AVX-512 or AMX, and this CPU has {host.isa}"
    if model.latent:
        return "vLLM has no fp8 cache for latent attention on a CPU"
    odd = [cache.head_size for cache in model.caches if cache.head_size % 32]
    return f"it needs a head size that is a multiple of 32, and the model's is {odd[0]}" if odd else None


def parallel_sizes(model: Model) -> list[int]:
    """The tensor-parallel sizes that split this model evenly."""
    vocabulary = -(-model.vocab_size // VOCABULARY_PADDING) * VOCABULARY_PADDING
    return [
        size
        for size in PARALLEL_SIZES
        if all(width % size == 0 for width in (model.attention_heads, model.feed_forward_size, vocabulary))
        and all(cache.kv_heads % size == 0 or size % cache.kv_heads == 0 for cache in model.caches)
    ]


def _architecture_problem(model: Model) -> str | None:
    if model.sparse_attention and model.model_type != "deepseek_v4":
        return "vLLM's CPU back end has no sparse attention. Choose another model."
    if model.encoder_decoder:
        return "it is an encoder-decoder model, and only decoders and encoders are served. Choose another model."
    if model.experts and not model.gated:
        return "vLLM's CPU back end has no kernel for experts without a gate. Choose a dense model of the family."
    odd = [cache.head_size for cache in model.caches if cache.kind != "latent" and cache.head_size not in HEAD_SIZES]
    if odd and model.cache_exact:
        return f"its head size is {odd[0]}, and the CPU kernels cover {', '.join(map(str, HEAD_SIZES))}."
    return None


def weight_scheme(quantization: Quantization) -> str | None:
    """None for a scheme that we know nothing about."""
    if quantization.method == "mxfp4":
        return "MXFP4"
    if quantization.float:
        return "FP8" if quantization.bits == 8 else None
    if quantization.method not in ("awq", "gptq", "compressed-tensors", "auto-round"):
        return None
    if quantization.activations:
        return {8: "INT8 W8A8", 4: "INT4 W4A8"}.get(quantization.bits)
    return "INT4" if quantization.bits == 4 else None


def _kernel_problem(quantization: Quantization, host: Host) -> str | None:
    fix = "Choose the unquantised model, or an INT8 W8A8 one."
    if quantization.method in GPU_ONLY_METHODS:
        return f"vLLM's CPU back end does not load {quantization.method} weights. {fix}"
    scheme = weight_scheme(quantization)
    if scheme and host.isa not in KERNELS[scheme]:
        needed = " or ".join(KERNELS[scheme]).upper()
        return f"vLLM's kernel for {scheme} weights needs {needed}, and this CPU has {host.isa}. {fix}"
    return None
