"""OpenVINO Model Server set up for one service. `make test-ovms` holds its cache against the library inside it."""

from __future__ import annotations

import json
from dataclasses import dataclass

from ....module_utils._model.formats import OPENVINO
from ..._base.refusal import Refusal
from ..._base.units import GIB, MIB, ceil_div, format_size, round_up
from ..._plan.allocation import Allocation, Footprint, Shape
from ..._plan.engine import Launch, Replica
from ..._plan.machine import Machine
from ..._plan.resolved_settings import ResolvedSettings, ServiceRequest
from ..._settings.service import OFF
from ..hosting import guard_limits
from ..parsers import choose_parsers
from ..plain import PLANNED, BaseEngine, PlainCache, PlainSetup, extra_words, keep_teams_apart, resolve_plain_settings
from ..steps import step_seconds

TITLE = "OpenVINO Model Server"
WEIGHTS = "openvino_model.bin"
BLOCK_SIZE = 32
STEP_FLAG = "--max_num_batched_tokens"
STEP_TOKENS = 512
# In u8, each channel of a block's keys and each token's values carry a scale and a zero point, in float32.
SCALE_BYTES = 8
PROCESS = 700 * MIB
TOKENIZERS_PER_ENTRY = 4 * 1024
# Its names for the parsers that it has.
TOOL_PARSERS = {"llama3_json": "llama3", "hermes": "hermes3", "qwen3_coder": "qwen3coder", "openai": "gptoss"}
TOOL_PARSERS |= {name: name for name in ("phi4", "mistral", "devstral", "lfm2", "gemma4", "minicpm5")}
REASONING_PARSERS = {"qwen3": "qwen3", "openai_gptoss": "gptoss"}
RESERVED = {
    **PLANNED,
    **dict.fromkeys(("--rest_port", "--rest_bind_address"), PLANNED["--port"]),
    **dict.fromkeys(("--model_path", "--source_model", "--pull", "--configure", "--config_path"), "use vllm_model"),
    **dict.fromkeys(("--task", "--target_device", "--plugin_config", STEP_FLAG), "the plan relies on its value"),
    "--model_name": "use vllm_served_names",
    "--cache_size": "use vllm_kv_cache_space",
    "--kv_cache_precision": "use vllm_kv_cache_dtype",
    "--max_num_seqs": "use vllm_concurrency",
    "--enable_prefix_caching": "use vllm_prefix_caching",
    "--api_key_file": "use vllm_api_keys",
    "--draft_source_model": "the plan has no memory for a draft model",
}


@dataclass(frozen=True)
class WholeGibCache(PlainCache):
    def floor_bytes(self, max_model_len: int, batch_tokens: int) -> int:
        return round_up(super().floor_bytes(max_model_len, batch_tokens), GIB)


@dataclass(frozen=True)
class OvmsSetup(PlainSetup):
    def cache_layout(self, _dtype: str, _parallel: int) -> WholeGibCache:
        def head_bytes(size: int) -> int:
            if self.kv_cache_dtype == "u8":
                return (BLOCK_SIZE + SCALE_BYTES) * size + BLOCK_SIZE * (size + SCALE_BYTES)
            return 2 * BLOCK_SIZE * size * 2

        block = sum(cache.layers * cache.kv_heads * head_bytes(cache.head_size) for cache in self.resolved.model.caches)
        return WholeGibCache(BLOCK_SIZE, block, reserved_blocks=0)

    def batch_tokens(self, _length: int, _parallel: int) -> int:
        return self.resolved.requested.batch_tokens or STEP_TOKENS

    def footprint(self, shape: Shape, _dtype: str, length: int, requests: int) -> Footprint:
        model = self.resolved.model
        stored = next(file.size for file in model.files if file.path == WEIGHTS)
        # The file stays mapped beside a repacked copy, which holds a tied embedding again as the output layer.
        weights = 2 * stored + model.tied_embeddings * model.vocab_size * model.hidden_size * 4
        activations = self.batch_tokens(length, 1) * (3 * model.feed_forward_size + 6 * model.hidden_size) * 4
        attention = shape.threads * BLOCK_SIZE * length * 4 + length * model.caches[0].kv_heads * 1024
        by_vocabulary = model.vocab_size * (TOKENIZERS_PER_ENTRY + requests * 16)
        return Footprint(weights, PROCESS + activations + attention + by_vocabulary)

    def review(self, service: Allocation, _machine: Machine) -> None:
        if service.kv_bytes % GIB:
            replicas = service.sizing.shape.replicas
            text = (
                f"Each replica would have a KV cache of {format_size(service.kv_bytes)}, and {TITLE} takes whole GiB."
            )
            raise Refusal(
                "invalid_setting", text, [{"kv_cache_space": f"{ceil_div(service.kv_bytes, GIB) * replicas}GiB"}]
            )
        self.resolved.explain(
            "dtype", "rule", "OpenVINO computes in bfloat16 where the CPU has it, and else in float32."
        )

    def launch(self, service: Allocation, replica: Replica) -> Launch:
        if len(replica.served_names) > 1:
            text = f"vllm_served_names has {len(replica.served_names)} names, and {TITLE} answers to one."
            raise Refusal("invalid_setting", text, [{"served_names": replica.served_names[:1]}])
        length, threads = service.sizing.length, len(replica.placements[0].compute_cpus)
        step = self.batch_tokens(length, 1)
        # Its own default on x86-64 is u8, which changes answers.
        plugin = {
            "KV_CACHE_PRECISION": "u8" if self.kv_cache_dtype == "u8" else "f16",
            "INFERENCE_NUM_THREADS": threads,
        }
        flags = {
            # This one is for our launcher, and must come first.
            "--longest": length,
            "--rest_bind_address": "127.0.0.1",
            "--rest_port": replica.port,
            # These bound the requests at once, and health checks need some too.
            "--rest_workers": replica.max_requests + 4,
            "--model_name": replica.served_names[0],
            "--task": "text_generation",
            # It would prefer a GPU.
            "--target_device": "CPU",
            # Without this, the cache grows until the memory is gone.
            "--cache_size": service.kv_bytes // GIB,
            "--plugin_config": json.dumps(plugin, separators=(",", ":")),
            "--max_num_seqs": replica.max_requests,
            STEP_FLAG: step,
            "--enable_prefix_caching": str(self.prefix_caching).lower(),
            "--tool_parser": self.parsers.tools,
            "--reasoning_parser": self.parsers.reasoning,
        }
        args = [*(f"{flag}={value}" for flag, value in flags.items() if value), "--metrics_enable", *self.extra_words]
        silence = step_seconds(self.resolved.model, step, threads) * (1 + ceil_div(length, step))
        # Its pool of graphs has one for each CPU at most, and further requests would wait where no gateway sees them.
        env = {"OVMS_GRAPH_QUEUE_OFF": "1", **guard_limits(self, service)}
        return Launch(args, env | self.resolved.settings.extra_env, 0, silence)


def set_up(request: ServiceRequest, base: BaseEngine) -> OvmsSetup:
    resolved = resolve_plain_settings(
        request, base, TITLE, {"kv_cache_dtype": ("auto", "u8"), "block_size": (BLOCK_SIZE,)}
    )
    _check(resolved)
    keep_teams_apart(request, resolved, TITLE)
    if resolved.requested.kv_cache_dtype == "u8":
        resolved.credit("kv_cache_dtype")
    return OvmsSetup.of(
        resolved,
        dtype="bfloat16" if resolved.host.has_bf16 else "float32",
        try_float32=False,
        kv_cache_dtype=resolved.requested.kv_cache_dtype or "auto",
        block_size=BLOCK_SIZE,
        eager=False,
        # The server reports its cache nowhere but in its log.
        cache_is_exact=False,
        parsers=choose_parsers(resolved, TITLE, TOOL_PARSERS, REASONING_PARSERS),
        extra_words=extra_words(resolved, TITLE, RESERVED),
    )


def _check(resolved: ResolvedSettings) -> None:
    model, files = resolved.model, {file.path for file in resolved.model.files}
    needed = (WEIGHTS, "openvino_model.xml", "openvino_tokenizer.xml", "openvino_detokenizer.xml")
    if model.foreign_format != OPENVINO:
        text = f"{model.name} is not in OpenVINO's format alone. Convert it with `optimum-cli export openvino`"
        raise Refusal("unsupported_model", f"{text}, into a folder of its own.", [{"engine": "vllm"}])
    if missing := [name for name in needed if name not in files]:
        text = f"{model.name} lacks {', '.join(missing)}, which {TITLE} needs."
        raise Refusal("unsupported_model", f"{text} Export it again, with openvino-tokenizers installed.")
    if resolved.requested.tool_parser not in (None, OFF, *TOOL_PARSERS.values()):
        names = ", ".join(TOOL_PARSERS.values())
        text = f"vllm_tool_parser is {resolved.requested.tool_parser}, and {TITLE} has {names}."
        raise Refusal("invalid_setting", text, [{"tool_parser": None}])
