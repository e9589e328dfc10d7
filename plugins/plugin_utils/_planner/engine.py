"""The engine settings that follow from the model, the CPU and the workload, whatever the memory."""

from __future__ import annotations

from dataclasses import dataclass

from . import support
from .architectures import check_architecture
from .dtypes import best_dtype, dtype_problem
from .host import Host
from .kv_layout import CacheOptions, KvLayout, kv_layout
from .passed_flags import check_passed_flags
from .quantization import check_quantization
from .refusal import Refusal
from .settings import LONGEST_THAT_FITS
from .tasks import served_task
from .units import round_up
from .versions import MEASURED_VERSIONS
from .wishes import PROCESSES_VARIABLE, Wishes
from .workloads import LONGEST_EMBEDDING

BLOCK_SIZE = 128
BLOCK_MULTIPLE = 32
# Just over the largest model that float32 was measured on.
FLOAT32_BILLIONS = 4
# In float32, one token of a lone answer loses the time that this many of its prompt gain.
FLOAT32_PROMPT_RATIO = 2
BATCH_TOKENS_PER_RANK = 2048
LONG_VARIABLE = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"


@dataclass(frozen=True)
class Engine:
    wishes: Wishes
    host: Host
    dtype: str
    try_float32: bool
    kv_cache_dtype: str
    block_size: int
    prefix_caching: bool
    chunked_prefill: bool
    eager: bool
    may_be_one_process: bool
    max_model_len: int

    def layout(self, dtype: str, parallel: int) -> KvLayout:
        options = CacheOptions(
            block_size=self.block_size,
            dtype=dtype,
            fp8=self.kv_cache_dtype != "auto",
            parallel=parallel,
            prefix_caching=self.prefix_caching,
            float32_state=self.host.has_avx512 and self.host.has_bf16,
        )
        return kv_layout(self.wishes.model, options)

    def batch_tokens(self, length: int, parallel: int) -> int:
        """The most tokens in one step. Without chunked prefill, a whole prompt must fit one."""
        tokens: int = self.wishes.get("batch_tokens") or BATCH_TOKENS_PER_RANK * parallel
        return tokens if self.chunked_prefill else max(tokens, length)


def choose_engine(wishes: Wishes, host: Host) -> Engine:
    check_architecture(wishes)
    support.check_model(wishes.model)
    check_quantization(wishes, host)
    wishes.task = served_task(wishes.model, wishes.other_args, wishes.release.table.models, wishes.traffic.embedding)
    check_passed_flags(wishes)
    kv_cache_dtype = _kv_cache_dtype(wishes, host)
    dtype, try_float32 = _dtype(wishes, host, kv_cache_dtype)
    obstacle = _whole_prompt_obstacle(wishes, host)
    block_size = _block_size(wishes, host)
    return Engine(
        wishes=wishes,
        host=host,
        dtype=dtype,
        try_float32=try_float32,
        kv_cache_dtype=kv_cache_dtype,
        block_size=block_size,
        prefix_caching=_feature(wishes, "prefix_caching", obstacle),
        chunked_prefill=_feature(wishes, "chunked_prefill", obstacle),
        eager=_eager(wishes),
        may_be_one_process=_may_be_one_process(wishes, host),
        max_model_len=_length(wishes, block_size),
    )


def _dtype(wishes: Wishes, host: Host, kv_cache_dtype: str) -> tuple[str, bool]:
    """The dtype to place the service in, and whether float32 should replace it if there is room."""
    if wishes.get("dtype"):
        problem = dtype_problem(wishes.get("dtype"), wishes, host)
        if problem:
            best = best_dtype(wishes, host)
            text = f"{wishes.origin('dtype')} asks for {wishes.get('dtype')}, but {problem}. Use {best}."
            raise Refusal("unsupported_dtype", text, [{"dtype": best}])
        return str(wishes.obey("dtype")), False
    reason = _reason_for_bfloat16(wishes, host, kv_cache_dtype)
    if host.lacks_arm_bf16:
        dtype = best_dtype(wishes, host)
        wishes.explain("dtype", "rule", f"This Arm CPU has no BF16 instructions, and the model can run in {dtype}.")
        return dtype, dtype == "float16" and not reason
    if reason:
        wishes.explain("dtype", "rule", reason)
    return "bfloat16", not reason


def _reason_for_bfloat16(wishes: Wishes, host: Host, kv_cache_dtype: str) -> str | None:
    model, traffic = wishes.model, wishes.traffic
    if host.has_bf16:
        return "The CPU computes bfloat16 natively."
    if model.quantization or model.recurrent_state or model.latent or kv_cache_dtype != "auto":
        return "The CPU has no native bf16, but float32 is only for plain models with a plain cache."
    mostly_answers = model.has_cache and traffic.input_tokens <= FLOAT32_PROMPT_RATIO * traffic.output_tokens
    if wishes.settings.goal == "latency" and mostly_answers:
        return "A lone request of this workload waits on memory, and bfloat16 reads half the bytes."
    if model.parameters > FLOAT32_BILLIONS * 10**9:
        return (
            f"The CPU has no native bf16, so float32 may be faster under load, but over {FLOAT32_BILLIONS}B "
            "parameters it has not been measured. tune tries it."
        )
    return None


def _kv_cache_dtype(wishes: Wishes, host: Host) -> str:
    model = wishes.model
    wanted = wishes.get("kv_cache_dtype") or "auto"
    from_checkpoint = wanted == "auto" and model.quantization is not None and model.quantization.fp8_kv
    if not model.caches or (wanted == "auto" and not from_checkpoint):
        wishes.explain("kv_cache_dtype", "rule", "The cache has the model's dtype.")
        return "auto"
    problem = support.fp8_cache_problem(model, host)
    if problem and from_checkpoint:
        raise Refusal("unsupported_model", f"{model.name} asks for an fp8 KV cache, but {problem}.")
    if problem:
        text = f"{wishes.origin('kv_cache_dtype')} asks for a {wanted} KV cache, but {problem}. Use auto."
        raise Refusal("unsupported_dtype", text, [{"kv_cache_dtype": "auto"}])
    if from_checkpoint:
        wishes.explain("kv_cache_dtype", "model", "The checkpoint is calibrated for an fp8 cache.")
        return "fp8"
    return str(wishes.obey("kv_cache_dtype"))


def _block_size(wishes: Wishes, host: Host) -> int:
    """Before any recurrent state enlarges it."""
    wanted: int | None = wishes.get("block_size")
    forced = 256 if wishes.model.model_type == "deepseek_v4" else 16 if wishes.model.latent and host.isa != "amx" else 0
    if wanted and wanted % BLOCK_MULTIPLE and wanted != forced:
        nearest = max(BLOCK_MULTIPLE, round(wanted / BLOCK_MULTIPLE) * BLOCK_MULTIPLE)
        raise Refusal(
            "block_size",
            f"The block size {wanted}, from {wishes.origin('block_size')}, is not a multiple of {BLOCK_MULTIPLE}, "
            "and vLLM would fail to start with it.",
            [{"block_size": size} for size in dict.fromkeys((BLOCK_SIZE, nearest, forced or BLOCK_SIZE))],
        )
    return forced or wanted or BLOCK_SIZE


def _whole_prompt_obstacle(wishes: Wishes, host: Host) -> str | None:
    """Why a prompt must be computed in one piece, which rules out both chunked prefill and prefix caching."""
    if wishes.model.encoder:
        return "for an encoder"
    if host.arch == "riscv64":
        return "on RISC-V"
    return "for latent attention without AMX" if wishes.model.latent and host.isa != "amx" else None


def _feature(wishes: Wishes, key: str, obstacle: str | None) -> bool:
    label = key.replace("_", " ")
    if obstacle:
        text = f"vLLM has no {label} {obstacle}."
        # An encoder beside a chat model inherits the host's variables, and has no cache for them to govern.
        if wishes.get(key) and wishes.is_exact(key) and not wishes.model.encoder:
            raise Refusal("unsupported_feature", f"{text} Remove {wishes.origin(key)}.", [{key: False}])
        if not wishes.model.encoder or wishes.get(key):
            wishes.warn(f"no_{key}", text)
        wishes.explain(key, "model", text)
        return False
    if wishes.get(key) is not None:
        return bool(wishes.obey(key))
    wishes.explain(key, "rule", f"{label.capitalize()} is on wherever vLLM supports it.")
    return True


def _eager(wishes: Wishes) -> bool:
    if wishes.get("enforce_eager") is not None:
        return bool(wishes.obey("enforce_eager"))
    wishes.explain("enforce_eager", "rule", "A compiled model starts more slowly and serves faster.")
    return False


def _may_be_one_process(wishes: Wishes, host: Host) -> bool:
    """We must then bind the threads ourselves, in a way that has been run only on x86-64 and those versions."""
    overruled = "--distributed-executor-backend" in wishes.other_args or any(
        name.startswith(("OMP_", "KMP_AFFINITY", PROCESSES_VARIABLE)) for name in wishes.other_env
    )
    return host.arch == "x86_64" and wishes.release.version in MEASURED_VERSIONS and not overruled


def _length(wishes: Wishes, block_size: int) -> int:
    limit = wishes.model.max_context
    if wishes.get("max_model_len") == LONGEST_THAT_FITS:
        return LONGEST_THAT_FITS
    length: int = wishes.obey("max_model_len") if wishes.get("max_model_len") else _workload_length(wishes, block_size)
    if length <= limit or wishes.other_env.get(LONG_VARIABLE, "").strip().lower() in ("1", "true"):
        return length
    if wishes.is_exact("max_model_len"):
        text = f"{wishes.origin('max_model_len')} is {length}, but {wishes.model.name} reads at most {limit} tokens."
        if wishes.task == "generate":
            text += (
                " If its publisher describes a longer context, put that max_position_embeddings and rope_parameters"
                f" in --hf-overrides. {LONG_VARIABLE}=1 in vllm_extra_env lifts the limit, but answers beyond it decay."
            )
        raise Refusal("context_too_long", text, [{"max_model_len": limit}])
    text = f"The workload {wishes.traffic.name} wants {length} tokens, and is cut to the model's {limit}."
    wishes.warn("length_cut", text)
    wishes.explain("max_model_len", "model", text)
    return limit


def _workload_length(wishes: Wishes, block_size: int) -> int:
    traffic = wishes.traffic
    if traffic.embedding:
        wishes.explain("max_model_len", "workload", f"Embedding takes the model's length, at most {LONGEST_EMBEDDING}.")
        return min(wishes.model.max_context, max(LONGEST_EMBEDDING, traffic.longest_request))
    if traffic.preset_length and traffic.longest_request <= traffic.preset_length:
        wishes.explain("max_model_len", "workload", f"The {traffic.name} preset.")
        return traffic.preset_length
    text = f"Twice the workload's {traffic.request_tokens} tokens, or its longest request, in whole blocks."
    wishes.explain("max_model_len", "workload", text)
    return round_up(max(2 * traffic.request_tokens, traffic.longest_request), block_size)
