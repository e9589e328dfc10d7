"""llama-server set up for one service. `make test-gguf` holds its cache and its memory against the real server."""

from __future__ import annotations

from dataclasses import dataclass

from ....module_utils._model.formats import GGUF
from ..._base.refusal import Change, Refusal
from ..._base.units import MIB, ceil_div, round_up
from ..._plan.allocation import Allocation, CacheLayout, Footprint, Shape
from ..._plan.engine import Launch, Parsers, Replica
from ..._plan.machine import Machine
from ..._plan.resolved_settings import ResolvedSettings, ServiceRequest
from ..._settings.service import LONGEST_THAT_FITS, OFF
from ..hosting import guard_limits
from ..parsers import Which, choose_parser
from ..plain import PLANNED, BaseEngine, PlainSetup, extra_words, keep_teams_apart, resolve_plain_settings
from ..steps import step_seconds

TITLE = "llama.cpp"
STEP_FLAG = "--batch-size"
STEP_TOKENS = 512
# A slot holds one request. Its tokens are a multiple of the first, and a server has at most the second.
SLOT_STEP, MOST_SLOTS = 256, 256
# Copies of a recurrent state in each slot, from which a later turn can go on.
CHECKPOINTS = 4
PROCESSES = 200 * MIB
TOKENIZER_PER_ENTRY, SAMPLER_PER_LOGIT = 1024, 32
# The server derives its one parser from the chat template.
OWN_PARSER = "built-in"
RESERVED = {
    **PLANNED,
    **dict.fromkeys(("--model", "-m", "--hf-repo", "-hf", "--model-url", "--models-dir"), "use vllm_model"),
    **dict.fromkeys(("--ctx-size", "-c", "--kv-unified-per-slot"), "use vllm_max_model_len"),
    **dict.fromkeys(("--parallel", "-np", "--cache-ram", "-cram"), "use vllm_kv_cache_space"),
    **dict.fromkeys(("--threads", "-t", "--threads-batch", "-tb", "--numa"), "use vllm_cores and vllm_replicas"),
    **dict.fromkeys(("--cache-type-k", "-ctk", "--cache-type-v", "-ctv"), "the plan sizes a cache of 16 bits"),
    **dict.fromkeys(("--kv-unified", "-kvu", STEP_FLAG, "-b", "--ubatch-size", "-ub"), "the plan relies on its value"),
    **dict.fromkeys(("--model-draft", "--spec-draft-model", "-md", "--mmproj", "-mm"), "the plan has no room for it"),
    **dict.fromkeys(("--tools", "--agent", "-ag", "--connect"), "it would open the host to callers. Remove it"),
    **dict.fromkeys(("--alias", "-a"), "use vllm_served_names"),
    **dict.fromkeys(("--cache-prompt", "--no-cache-prompt"), "use vllm_prefix_caching"),
    "--api-key-file": "use vllm_api_keys",
}


@dataclass(frozen=True)
class Slots(CacheLayout):
    """A request has a whole slot however short it is, and shares no prefix with another that is running."""

    slot_tokens: int

    def request_blocks(self, _tokens: int, _batch_tokens: int) -> int:
        return self.slot_tokens

    def prefix_blocks(self, _tokens: int) -> int:
        return 0

    def blocks_in(self, size: int) -> int:
        return min(MOST_SLOTS, super().blocks_in(size) // self.slot_tokens) * self.slot_tokens


@dataclass(frozen=True)
class LlamacppSetup(PlainSetup):
    def cache_layout(self, _dtype: str, _parallel: int) -> Slots:
        model, tokens = self.resolved.model, self.max_model_len
        values = sum(one.layers * one.kv_heads * one.head_size * (2 - (one.kind == "latent")) for one in model.caches)
        state = model.recurrent_state
        states = 4 * state.layers * (state.conv_elements + state.ssm_elements) * (1 + CHECKPOINTS) if state else 0
        # The watchdog's request takes a slot too, which must not be the only one that holds a conversation.
        spare = tokens * (self.prefix_caching and self.resolved.traffic.definition.turns > 1)
        return Slots(1, 2 * values + ceil_div(states, tokens), spare, tokens)

    def batch_tokens(self, _length: int, _parallel: int) -> int:
        return self.resolved.requested.batch_tokens or STEP_TOKENS

    def footprint(self, shape: Shape, _dtype: str, length: int, requests: int) -> Footprint:
        model, step = self.resolved.model, self.batch_tokens(length, 1)
        # A tied embedding may be repacked once more, as the output layer.
        head = model.tied_embeddings * model.vocab_size * model.hidden_size
        weights = model.quantized_bytes + head * min(2, ceil_div(model.quantized_bytes, model.parameters))
        activations = step * (4 * model.feed_forward_size + 16 * model.hidden_size + 2 * length) * 4
        by_vocabulary = model.vocab_size * (TOKENIZER_PER_ENTRY + max(requests, MOST_SLOTS // 4) * SAMPLER_PER_LOGIT)
        return Footprint(weights, PROCESSES + activations + by_vocabulary)

    def review(self, _service: Allocation, _machine: Machine) -> None:
        self.resolved.explain("dtype", "rule", "The weights stay as the file has them, and the KV cache has 16 bits.")
        self.resolved.explain("enforce_eager", "rule", f"{TITLE} does not compile a model.")

    def launch(self, service: Allocation, replica: Replica) -> Launch:
        length, threads = service.sizing.length, len(replica.placements[0].compute_cpus)
        tokens, step = service.sizing.layout.blocks_in(service.kv_bytes), self.batch_tokens(length, 1)
        flags = {
            # These two must come first, for the launcher.
            "--model": self.resolved.model.files[0].path,
            "--port": replica.port,
            "--host": "127.0.0.1",
            # It answers to any name, and the gateway lets only the service's own through.
            "--alias": replica.served_names[0],
            "--threads": threads,
            "--threads-http": replica.max_requests + 8,
            "--ctx-size": tokens,
            "--parallel": tokens // length,
            STEP_FLAG: step,
            "--ubatch-size": step,
            # A mapped file would lie on whichever node read it first, and stay beside the repacked weights.
            "--load-mode": "none",
            # It would keep another 8 GiB of earlier prompts.
            "--cache-ram": 0,
            "--ctx-checkpoints": CHECKPOINTS,
            "--fit": "off",
            "--timeout": 7200,
            "--reasoning-format": "deepseek" if self.parsers.reasoning else "none",
        }
        # Which layers slide is in the server's code and not in the file. With all tokens kept, their size is known.
        switches = ["--swa-full", "--metrics", "--no-slots", "--no-ui", "--offline"]
        switches += ["--no-cache-prompt"] * (not self.prefix_caching)
        args = [*(f"{flag}={value}" for flag, value in flags.items()), *switches, *self.extra_words]
        silence = step_seconds(self.resolved.model, step, threads) * (1 + ceil_div(length, step))
        # Its weights then lie in huge pages, which many distributions give only on request.
        env = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", **guard_limits(self, service)}
        return Launch(args, env | self.resolved.settings.extra_env, 0, silence)


def set_up(request: ServiceRequest, base: BaseEngine) -> LlamacppSetup:
    if request.model.foreign_format != GGUF:
        text = f"{TITLE} reads only GGUF files. Name one, or OWNER/REPOSITORY:QUANTISATION, in place of"
        raise Refusal("unsupported_model", f"{text} {request.model.name}.", [{"engine": "vllm"}])
    resolved = resolve_plain_settings(request, base, TITLE, {"block_size": (1,)}, needs_full_attention=False)
    keep_teams_apart(request, resolved, TITLE)
    marks = resolved.model.template_marks.anywhere
    words = extra_words(resolved, TITLE, RESERVED)
    has_tools = "tools" in marks or any(word.startswith("--chat-template") for word in words)
    setup = LlamacppSetup.of(
        resolved,
        SLOT_STEP,
        dtype="float16",
        try_float32=False,
        kv_cache_dtype="auto",
        block_size=1,
        eager=False,
        cache_is_exact=True,
        parsers=Parsers(_parser(resolved, "tool_parser", has_tools), _parser(resolved, "reasoning_parser", True)),
        extra_words=words,
    )
    if (length := setup.max_model_len) == LONGEST_THAT_FITS or length % SLOT_STEP:
        text = f"{TITLE} gives each request room for the whole length, which must be a multiple of {SLOT_STEP}."
        nearest = min(round_up(max(1, length), SLOT_STEP), resolved.model.max_context // SLOT_STEP * SLOT_STEP)
        hints: list[Change] = [{"max_model_len": None if length == LONGEST_THAT_FITS else nearest}]
        raise Refusal("invalid_setting", f"{text} Change vllm_max_model_len.", hints)
    return setup


def _parser(resolved: ResolvedSettings, key: Which, fits: bool) -> str | None:
    if (wanted := getattr(resolved.requested, key)) not in (None, OFF, OWN_PARSER):
        text = f"{resolved.origin(key)} is {wanted}, but {TITLE} has only its {OWN_PARSER} parser."
        raise Refusal("invalid_setting", text, [{key: "auto"}])
    return choose_parser(resolved, key, TITLE, OWN_PARSER if fits else None)
