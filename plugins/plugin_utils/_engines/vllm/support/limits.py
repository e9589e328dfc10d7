"""What vLLM's CPU back end is known not to run."""

from __future__ import annotations

from .....module_utils._model.describe import ENCODER_DECODER
from ...._base.refusal import Refusal
from ...._base.units import round_up
from ...._settings.host import Host
from ...._settings.model import Model
from .quantization import split_unit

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
# The shared-memory all-reduce handles these group sizes alone.
PARALLEL_SIZES = (1, 2, 3, 4, 8)
VOCABULARY_PADDING = 64


def check_host(host: Host) -> None:
    if host.arch is None or host.isa is None:
        text = "The CPU's architecture or instruction set is unknown. Give arch and isa in the host's facts."
        raise Refusal("unknown_cpu", text)
    if host.arch not in ISAS:
        raise Refusal("unsupported_cpu", f"vLLM does not run on {host.arch}. It needs one of {', '.join(ISAS)}.")
    if host.isa not in ISAS[host.arch]:
        wrong = f"On {host.arch}, vLLM needs isa to be one of {', '.join(ISAS[host.arch])}, but it is {host.isa}."
        raise Refusal("unsupported_cpu", MISSING_ISA.get(host.arch, wrong) if host.isa == "none" else wrong)


def check_model(model: Model) -> None:
    problem = _architecture_problem(model)
    if problem:
        raise Refusal("unsupported_model", f"{model.name} cannot run here: {problem}")


def fp8_cache_problem(model: Model, host: Host) -> str | None:
    if not host.has_avx512:
        return f"it needs AVX-512 or AMX, and this CPU has {host.isa}"
    if model.latent:
        return "vLLM has no fp8 cache for latent attention on a CPU"
    odd = [cache.head_size for cache in model.caches if cache.head_size % 32]
    return f"it needs a head size that is a multiple of 32, and the model's is {odd[0]}" if odd else None


def parallel_sizes(model: Model) -> list[int]:
    """The tensor-parallel sizes that split this model evenly."""
    vocabulary = round_up(model.vocab_size, VOCABULARY_PADDING)
    unit = split_unit(model)
    # A width that is not whole groups to begin with belongs to layers that were left unquantised.
    grouped = [width // unit for width in model.split_widths if width % unit == 0] if unit > 1 else []
    return [
        size
        for size in PARALLEL_SIZES
        if all(width % size == 0 for width in (model.attention_heads, model.feed_forward_size, vocabulary, *grouped))
        and all(cache.kv_heads % size == 0 or size % cache.kv_heads == 0 for cache in model.caches)
    ]


def _architecture_problem(model: Model) -> str | None:
    if model.sparse_attention and model.model_type != "deepseek_v4":
        return "vLLM's CPU back end has no sparse attention. Choose another model."
    if model.encoder_decoder and not model.transcribes:
        return ENCODER_DECODER
    odd = [cache.head_size for cache in model.caches if cache.kind != "latent" and cache.head_size not in HEAD_SIZES]
    if odd and model.cache_exact:
        return f"its head size is {odd[0]}, and the CPU kernels cover {', '.join(map(str, HEAD_SIZES))}."
    return None
