"""The settings that follow from the model, the CPU and the workload, whatever the memory."""

from __future__ import annotations

from dataclasses import dataclass

from ....module_utils._contracts.plan import WeightFormat
from ..._base.refusal import Refusal
from ..._plan.allocation import Shape
from ..._plan.engine import Setup
from ..._plan.resolved_settings import Key
from ..._settings.host import Host
from ..._settings.service import LONGEST_THAT_FITS
from ..lengths import cut_to_the_model, workload_length
from .arguments.environment import PROCESSES_VARIABLE
from .inputs import adapters, media
from .settings import VllmSettings
from .speed.weight_format import format_in
from .support import limits
from .support.dtypes import best_dtype, dtype_problem
from .support.layers import own_layers
from .versions import MEASURED_VERSIONS

BLOCK_SIZE = 128
BLOCK_MULTIPLE = 32
# Just over the largest model that float32 was measured on.
FLOAT32_BILLIONS = 4
# float32 reads a prompt faster, but writes a lone answer more slowly. They balance at this ratio of prompt to answer.
FLOAT32_PROMPT_RATIO = 2
LONG_VARIABLE = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"
BATCH_TOKENS_PER_RANK = 2048


@dataclass(frozen=True)
class Choices(Setup):
    """The part of a setup that its memory, command and warnings are worked out from."""

    resolved: VllmSettings
    chunked_prefill: bool
    may_be_one_process: bool
    format_in_16_bits: WeightFormat
    caches_on_disk: bool

    @property
    def has_disk_cache(self) -> bool:
        return self.caches_on_disk

    def weight_format(self, dtype: str) -> WeightFormat:
        return format_in(dtype, self.format_in_16_bits, self.resolved)

    def own_layers(self, dtype: str) -> list[str]:
        return own_layers(self.resolved, dtype, self.weight_format(dtype))

    def batch_tokens(self, length: int, parallel: int) -> int:
        """Without chunked prefill, a whole prompt must fit one step."""
        if self.resolved.model.transcribes:
            return max(self.resolved.requested.batch_tokens or 0, media.RECORDING_STEP_TOKENS)
        usual = adapters.BATCH_TOKENS if self.resolved.settings.adapters else BATCH_TOKENS_PER_RANK * parallel
        tokens = self.resolved.requested.batch_tokens or usual
        return tokens if self.chunked_prefill else max(tokens, length)

    def is_one_process(self, shape: Shape) -> bool:
        """As a process of its own, the scheduler spins while it waits, on a core that the model needs."""
        return self.may_be_one_process and shape.parallel == 1 and not shape.spares_a_core


def choose_dtype(
    resolved: VllmSettings, host: Host, kv_cache_dtype: str, weight_format: WeightFormat
) -> tuple[str, bool]:
    """The dtype to place the service in, and whether float32 should replace it if there is room."""
    if resolved.requested.dtype:
        problem = dtype_problem(resolved.requested.dtype, resolved, host)
        if problem:
            best = best_dtype(resolved, host)
            text = f"{resolved.origin('dtype')} asks for {resolved.requested.dtype}, but {problem}. Use {best}."
            raise Refusal("unsupported_dtype", text, [{"dtype": best}])
        resolved.credit("dtype")
        return resolved.requested.dtype, False
    reason = _reason_for_bfloat16(resolved, host, kv_cache_dtype)
    # float32 still serves embeddings, which must match those already stored.
    gains_from_float32 = not (reason or resolved.requested.weight_format) and resolved.task != "generate"
    if weight_format != "native" and not gains_from_float32:
        reason = f"The products are done by the {weight_format} kernel, so all else can stay in bfloat16."
    if host.lacks_arm_bf16:
        dtype = best_dtype(resolved, host)
        resolved.explain("dtype", "rule", f"This Arm CPU has no BF16 instructions, and the model can run in {dtype}.")
        return dtype, dtype == "float16" and not reason
    if reason:
        resolved.explain("dtype", "rule", reason)
    return "bfloat16", not reason


def _reason_for_bfloat16(resolved: VllmSettings, host: Host, kv_cache_dtype: str) -> str | None:
    model, traffic = resolved.model, resolved.traffic
    if host.has_bf16:
        return "The CPU computes bfloat16 natively."
    if model.quantization or model.recurrent_state or model.latent or kv_cache_dtype != "auto":
        return "The CPU has no native bf16, but float32 is only for plain models with a plain cache."
    mostly_answers = model.has_cache and traffic.input_tokens <= FLOAT32_PROMPT_RATIO * traffic.output_tokens
    if resolved.settings.goal == "latency" and mostly_answers:
        return "A lone request of this workload waits on memory, and bfloat16 reads half the bytes."
    if model.parameters > FLOAT32_BILLIONS * 10**9:
        return (
            f"The CPU has no native bf16, so float32 may be faster under load, but over {FLOAT32_BILLIONS}B "
            "parameters it has not been measured. tune tries it."
        )
    return None


def choose_kv_cache_dtype(resolved: VllmSettings, host: Host) -> str:
    model = resolved.model
    wanted = resolved.requested.kv_cache_dtype or "auto"
    if wanted == "u8":
        text = f"{resolved.origin('kv_cache_dtype')} asks for a u8 KV cache, which vLLM lacks. Use auto or fp8."
        raise Refusal("unsupported_dtype", text, [{"kv_cache_dtype": "auto"}])
    from_checkpoint = wanted == "auto" and model.quantization is not None and model.quantization.fp8_kv
    if not model.caches or (wanted == "auto" and not from_checkpoint):
        resolved.explain("kv_cache_dtype", "rule", "The cache has the model's dtype.")
        return "auto"
    problem = limits.fp8_cache_problem(model, host)
    if problem and from_checkpoint:
        raise Refusal("unsupported_model", f"{model.name} asks for an fp8 KV cache, but {problem}.")
    if problem:
        text = f"{resolved.origin('kv_cache_dtype')} asks for a {wanted} KV cache, but {problem}. Use auto."
        raise Refusal("unsupported_dtype", text, [{"kv_cache_dtype": "auto"}])
    if from_checkpoint:
        resolved.explain("kv_cache_dtype", "model", "The checkpoint is calibrated for an fp8 cache.")
        return "fp8"
    resolved.credit("kv_cache_dtype")
    return wanted


def choose_block_size(resolved: VllmSettings, host: Host) -> int:
    """The tokens in a block of the cache. kv_layout enlarges it for a model with recurrent layers."""
    wanted = resolved.requested.block_size
    forced = (
        256 if resolved.model.model_type == "deepseek_v4" else 16 if resolved.model.latent and host.isa != "amx" else 0
    )
    if wanted and wanted % BLOCK_MULTIPLE and wanted != forced:
        nearest = max(BLOCK_MULTIPLE, round(wanted / BLOCK_MULTIPLE) * BLOCK_MULTIPLE)
        raise Refusal(
            "block_size",
            f"The block size {wanted}, from {resolved.origin('block_size')}, is not a multiple of {BLOCK_MULTIPLE}, "
            "and vLLM would fail to start with it.",
            [{"block_size": size} for size in dict.fromkeys((BLOCK_SIZE, nearest, forced or BLOCK_SIZE))],
        )
    return forced or wanted or BLOCK_SIZE


def _whole_prompt_obstacle(resolved: VllmSettings, host: Host) -> str | None:
    """Why a prompt must be computed in one piece, which rules out both chunked prefill and prefix caching."""
    if resolved.model.encoder:
        return "for an encoder"
    if resolved.model.transcribes:
        return "for Whisper"
    if host.arch == "riscv64":
        return "on RISC-V"
    return "for latent attention without AMX" if resolved.model.latent and host.isa != "amx" else None


def choose_feature(resolved: VllmSettings, key: Key, wanted: bool | None) -> bool:
    """Whether prefix caching or chunked prefill is on."""
    label, obstacle = key.replace("_", " "), _whole_prompt_obstacle(resolved, resolved.host)
    if obstacle:
        text = f"vLLM has no {label} {obstacle}."
        # Such a model beside a chat model inherits the host's variables, which were not written for it.
        never_has_it = resolved.model.encoder or resolved.model.transcribes
        if wanted and resolved.is_exact(key) and not never_has_it:
            raise Refusal("unsupported_feature", f"{text} Remove {resolved.origin(key)}.", [{key: False}])
        if not never_has_it or wanted:
            resolved.warn(f"no_{key}", text)
        resolved.explain(key, "model", text)
        return False
    if wanted is not None:
        resolved.credit(key)
        return wanted
    resolved.explain(key, "rule", f"{label.capitalize()} is on wherever vLLM supports it.")
    return True


def choose_eager(resolved: VllmSettings) -> bool:
    if resolved.settings.adapters:
        resolved.explain("enforce_eager", "rule", "On a CPU, vLLM does not compile a model that has adapters.")
        return True
    if resolved.requested.enforce_eager is not None:
        resolved.credit("enforce_eager")
        return resolved.requested.enforce_eager
    resolved.explain("enforce_eager", "rule", "A compiled model starts more slowly and serves faster.")
    return False


def may_be_one_process(resolved: VllmSettings, host: Host) -> bool:
    """In one process vLLM does not bind its threads. Our own binding is proven only on x86-64 and measured versions."""
    overruled = "--distributed-executor-backend" in resolved.other_args or any(
        name.startswith(("OMP_", "KMP_AFFINITY", PROCESSES_VARIABLE)) for name in resolved.other_env
    )
    return host.arch == "x86_64" and resolved.release.version in MEASURED_VERSIONS and not overruled


def choose_length(resolved: VllmSettings, block_size: int) -> int:
    limit = resolved.model.max_context
    if resolved.requested.max_model_len == LONGEST_THAT_FITS:
        return LONGEST_THAT_FITS
    if resolved.requested.max_model_len:
        resolved.credit("max_model_len")
    length = resolved.requested.max_model_len or workload_length(resolved, block_size)
    if length <= limit or resolved.other_env.get(LONG_VARIABLE, "").strip().lower() in ("1", "true"):
        return length
    if resolved.is_exact("max_model_len"):
        text = (
            f"{resolved.origin('max_model_len')} is {length}, but {resolved.model.name} reads at most {limit} tokens."
        )
        if resolved.task == "generate":
            text += (
                " If its publisher describes a longer context, put that max_position_embeddings and rope_parameters"
                f" in --hf-overrides. {LONG_VARIABLE}=1 in vllm_extra_env lifts the limit, but answers beyond it decay."
            )
        raise Refusal("context_too_long", text, [{"max_model_len": limit}])
    return cut_to_the_model(resolved, length)
