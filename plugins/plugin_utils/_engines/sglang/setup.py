"""SGLang set up for one service. `make test-sglang` holds its pool and its memory against the real engine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..._base.refusal import Refusal
from ..._base.units import DTYPE_BYTES, MIB, ceil_div
from ..._plan.allocation import Allocation, Footprint, Shape
from ..._plan.engine import Launch, Replica
from ..._plan.machine import Machine
from ..._plan.resolved_settings import ResolvedSettings, ServiceRequest
from ..hosting import guard_limits
from ..parsers import choose_parsers
from ..plain import PLANNED, BaseEngine, PlainCache, PlainSetup, extra_words, resolve_plain_settings
from ..steps import step_seconds

TITLE = "SGLang"
STEP_FLAG = "--chunked-prefill-size"
STEP_TOKENS = 2048
ARCHITECTURES = ("LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM")
# The server, the scheduler and the detokenizer each import PyTorch, and each has the tokenizer.
PROCESSES = 2500 * MIB
TOKENIZERS_PER_ENTRY = 9 * 1024
SAMPLER_PER_LOGIT = 48
# Its names for the parsers of those architectures.
TOOL_PARSERS = {"hermes": "qwen25", "llama3_json": "llama3", "mistral": "mistral", "qwen3_coder": "qwen3_coder"}
REASONING_PARSERS = {"qwen3": "qwen3", "deepseek_r1": "deepseek-r1"}
RESERVED = {
    **PLANNED,
    **dict.fromkeys(("--model-path", "--revision"), "use vllm_model"),
    **dict.fromkeys(("--max-total-tokens", "--mem-fraction-static"), "use vllm_kv_cache_space"),
    **dict.fromkeys(("--tp-size", "--tensor-parallel-size", "--dp-size", "--pp-size", "--nnodes"), "use vllm_replicas"),
    **dict.fromkeys(("--device", "--attention-backend", "--page-size", STEP_FLAG), "the plan relies on its value"),
    **dict.fromkeys(("--nccl-port", "--dist-init-addr"), "the plan opens no distributed port"),
    "--context-length": "use vllm_max_model_len",
    "--max-running-requests": "use vllm_concurrency",
    "--disable-radix-cache": "use vllm_prefix_caching",
    "--served-model-name": "use vllm_served_names",
    "--dtype": "use vllm_dtype",
    "--kv-cache-dtype": "the plan sizes a cache in the model's dtype",
    **dict.fromkeys(("--tokenizer-worker-num", "--enable-http2"), "its other web servers would take any local caller"),
    "--admin-api-key": "it would show in the process list, and the gateway closes those routes",
}


@dataclass(frozen=True)
class SglangSetup(PlainSetup):
    def cache_layout(self, dtype: str, _parallel: int) -> PlainCache:
        values = sum(2 * cache.layers * cache.kv_heads * cache.head_size for cache in self.resolved.model.caches)
        # It refuses a prompt that comes within a few tokens of its pool.
        return PlainCache(1, values * DTYPE_BYTES[dtype], reserved_blocks=8)

    def batch_tokens(self, _length: int, _parallel: int) -> int:
        return self.resolved.requested.batch_tokens or STEP_TOKENS

    def footprint(self, shape: Shape, dtype: str, length: int, requests: int) -> Footprint:
        model, element, step = self.resolved.model, DTYPE_BYTES[dtype], self.batch_tokens(length, 1)
        activations = step * (3 * model.feed_forward_size + 6 * model.hidden_size) * element
        # Attention gathers one request's keys and values, pads its queries to as many, and may hold their mask.
        attention = length * (6 * model.attention_heads * model.caches[0].head_size + length) * 4
        # Loading converts the largest matrix, and the allocator keeps the copy.
        leftover = model.vocab_size * model.hidden_size * element
        by_vocabulary = model.vocab_size * (TOKENIZERS_PER_ENTRY + requests * SAMPLER_PER_LOGIT)
        return Footprint(model.parameters * element, PROCESSES + activations + attention + leftover + by_vocabulary)

    def review(self, _service: Allocation, _machine: Machine) -> None:
        self.resolved.explain("enforce_eager", "rule", "SGLang does not compile a model on this path.")

    def launch(self, service: Allocation, replica: Replica) -> Launch:
        sizing, threads = service.sizing, len(replica.placements[0].compute_cpus)
        step = self.batch_tokens(sizing.length, 1)
        seconds = step_seconds(self.resolved.model, step, threads)
        for name in (name for name in replica.served_names if ":" in name):
            text = f"SGLang reads the served name {name} as a model and an adapter."
            raise Refusal("invalid_setting", f"{text} Leave the colon out of vllm_served_names.")
        flags = {
            "--host": "127.0.0.1",
            "--port": replica.port,
            # It answers to any name, and the gateway lets only the service's own through.
            "--served-model-name": replica.served_names[0],
            "--device": "cpu",
            "--attention-backend": "torch_native",
            "--dtype": sizing.dtype,
            "--context-length": sizing.length,
            "--max-total-tokens": sizing.layout.blocks_in(service.kv_bytes),
            # The pool is the smaller of the above and this share of what is free.
            "--mem-fraction-static": 0.99,
            "--max-running-requests": replica.max_requests,
            STEP_FLAG: step,
            "--watchdog-timeout": seconds,
            "--tool-call-parser": self.parsers.tools,
            "--reasoning-parser": self.parsers.reasoning,
        }
        # Without --sleep-on-idle, its scheduler spins on a whole core.
        switches = ["--disable-overlap-schedule", "--sleep-on-idle", "--enable-metrics"]
        switches += ["--disable-radix-cache"] * (not self.prefix_caching)
        env = {
            "OMP_NUM_THREADS": str(threads),
            "GLOO_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": "1",
            # Or each health check would wait behind a long prompt, and fail.
            "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0",
            "THP_MEM_ALLOC_ENABLE": "1",
            **guard_limits(self, service),
        }
        args = [*(f"{flag}={value}" for flag, value in flags.items() if value), *switches, *self.extra_words]
        return Launch(args, env | self.resolved.settings.extra_env, 0, seconds * (1 + ceil_div(sizing.length, step)))


def set_up(request: ServiceRequest, base: BaseEngine) -> SglangSetup:
    resolved = resolve_plain_settings(request, base, TITLE, {"dtype": ("bfloat16", "float32"), "block_size": (1,)})
    _check(resolved, request.version, base.measured_versions)
    if resolved.requested.dtype:
        resolved.credit("dtype")
    elif resolved.host.has_bf16:
        resolved.explain("dtype", "rule", "The CPU computes bfloat16 natively.")
    return SglangSetup.of(
        resolved,
        dtype=resolved.requested.dtype or "bfloat16",
        try_float32=not (resolved.requested.dtype or resolved.host.has_bf16),
        kv_cache_dtype="auto",
        block_size=1,
        eager=True,
        cache_is_exact=True,
        parsers=choose_parsers(resolved, TITLE, TOOL_PARSERS, REASONING_PARSERS),
        extra_words=extra_words(resolved, TITLE, RESERVED),
    )


def _check(resolved: ResolvedSettings, version: str, measured: Sequence[str]) -> None:
    model = resolved.model
    obstacles = {
        f"its weights are in {model.foreign_format} format": model.foreign_format,
        "it is quantised, and SGLang's plain PyTorch path has no kernels for that": model.quantization,
        f"it is a {model.architecture}, and it is deployed only for {', '.join(ARCHITECTURES)}": (
            model.architecture not in ARCHITECTURES
        ),
        f"SGLang has been run only beside vLLM {', '.join(measured)}, and vllm_version is {version}": (
            version not in measured
        ),
    }
    for obstacle in filter(obstacles.get, obstacles):
        raise Refusal("unsupported_model", f"{model.name} cannot run on SGLang here: {obstacle}.", [{"engine": "vllm"}])
