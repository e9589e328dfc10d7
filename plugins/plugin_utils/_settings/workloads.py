"""Workloads: the presets, the operator's own, and the traffic that each describes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import model_validator

from .._base.refusal import Refusal, closest, did_you_mean
from .._base.validation import Count, Input, OneOrMany, PublicLine, Size, Whole, validated

AGENT, EMBEDDING, RERANKING, TRANSCRIPTION = "agent", "embedding", "reranking", "transcription"
LONGEST_EMBEDDING = 8192
# name -> input tokens, output tokens, max_model_len
PRESETS = {
    "chat": (512, 512, 2048),
    AGENT: (8704, 256, 32768),
    "rag": (7680, 512, 8192),
    "code": (1024, 1024, 4096),
    "summarization": (2048, 256, 4096),
    "long_context": (16384, 1024, 32768),
    EMBEDDING: (512, 0, LONGEST_EMBEDDING),
    RERANKING: (512, 0, LONGEST_EMBEDDING),
    # For each 30 seconds of a recording.
    TRANSCRIPTION: (4, 128, 448),
}

# An agent's instructions and tools come first, and each turn adds a tool's result and the next call.
CONVERSATIONS = {AGENT: {"shared_prefix_tokens": 8192, "turns": 16}}


class CachingMode(Input):
    description: str | None = None
    vllm_args: Annotated[list[PublicLine], OneOrMany] = []


class Workload(CachingMode):
    workload_type: str | None = None
    backend: str | None = None
    isl: Count | None = None
    osl: Whole | None = None
    variability: bool | None = None
    isl_stdev: float | None = None
    isl_min: Whole | None = None
    isl_max: Count | None = None
    osl_stdev: float | None = None
    osl_min: Whole | None = None
    osl_max: Whole | None = None
    kv_cache_space: Size | None = None
    shared_prefix_tokens: Whole = 0
    shared_prefixes: Count = 1
    turns: Count = 1

    @model_validator(mode="after")
    def _ordered_bounds(self) -> Workload:
        for side in ("isl", "osl"):
            given = {key: getattr(self, key) for key in (f"{side}_min", side, f"{side}_max")}
            numbers = [number for number in given.values() if number is not None]
            if numbers != sorted(numbers):
                raise ValueError(f"{', '.join(given)} must not decrease, but are {', '.join(map(str, given.values()))}")
        return self


class WorkloadsFile(Input):
    workloads: dict[str, Workload | None] = {}
    test_configs: dict[str, Workload | None] = {}
    caching_modes: dict[str, CachingMode] = {}

    @model_validator(mode="after")
    def _one_definition_each(self) -> WorkloadsFile:
        twice = sorted(self.workloads.keys() & self.test_configs.keys())
        if twice:
            raise ValueError(f"{twice[0]} is under both workloads and test_configs. Keep one")
        return self


# Caching mode -> whether prefix caching is on. A workloads file may redefine either.
BUILT_IN_MODES = {"baseline": False, "production": True}


@dataclass(frozen=True)
class Traffic:
    """A workload with what it inherits filled in."""

    name: str
    definition: Workload
    input_tokens: int
    output_tokens: int
    preset_length: int | None
    teams: int = 1

    @property
    def cached_prefixes(self) -> int:
        """No team gets a hit on what another has sent, so each has its own copies."""
        return self.definition.shared_prefixes * self.teams

    @property
    def embedding(self) -> bool:
        labels = (self.name, (self.definition.workload_type or "").lower())
        return EMBEDDING in labels or self.definition.backend == "openai-embeddings"

    @property
    def is_plain_preset(self) -> bool:
        return self.name in PRESETS and self.longest_request == sum(PRESETS[self.name][:2])

    @property
    def request_tokens(self) -> int:
        return self._last_turn(self.input_tokens, self.output_tokens)

    @property
    def longest_request(self) -> int:
        return self._last_turn(
            self.definition.isl_max or self.input_tokens, self.definition.osl_max or self.output_tokens
        )

    def _last_turn(self, input_tokens: int, output_tokens: int) -> int:
        """Clients resend the whole history, in which the shared prefix stands once."""
        prefix = self.definition.shared_prefix_tokens
        return prefix + self.definition.turns * (input_tokens - prefix + output_tokens)


@dataclass(frozen=True)
class Catalogue:
    workloads: dict[str, Workload] = field(default_factory=dict)
    modes: dict[str, CachingMode] = field(default_factory=dict)

    def extended(self, document: object, where: str) -> Catalogue:
        """Add a workloads file's content. Its entries replace those of the same name."""
        file = validated(WorkloadsFile, document, where, "invalid_workload")
        entries = {name: entry or Workload() for name, entry in (file.workloads | file.test_configs).items()}
        return Catalogue(self.workloads | entries, self.modes | file.caching_modes)

    def traffic(self, name: str) -> Traffic:
        known = PRESETS.keys() | self.workloads.keys()
        if name not in known:
            text = f"There is no workload named {name!r:.60}. {did_you_mean(name, known)}"
            raise Refusal("unknown_workload", text, [{"workload": meant} for meant in [closest(name, known)] if meant])
        definition = self.workloads.get(name) or Workload()
        inherited = CONVERSATIONS.get(name, {}).items()
        definition = definition.model_copy(update={k: v for k, v in inherited if k not in definition.model_fields_set})
        preset_input, preset_output, preset_length = PRESETS.get(name, (None, None, None))
        input_tokens = _typical(definition.isl, definition.isl_min, definition.isl_max, preset_input)
        output_tokens = _typical(definition.osl, definition.osl_min, definition.osl_max, preset_output)
        if input_tokens is None or output_tokens is None:
            text = f"The workload {name} needs isl and osl, the tokens in a typical prompt and answer."
            raise Refusal("invalid_workload", text)
        if definition.shared_prefix_tokens > input_tokens:
            raise Refusal(
                "invalid_workload",
                f"In the workload {name}, shared_prefix_tokens ({definition.shared_prefix_tokens}) exceeds "
                f"isl ({input_tokens}). isl is the whole first prompt: raise it to include the prefix.",
            )
        return Traffic(name, definition, input_tokens, output_tokens, preset_length)

    def mode_arguments(self, name: str | None) -> list[str]:
        """The engine's arguments, for a caching mode that a workloads file defines."""
        self._check_mode(name)
        return self.modes[name].vllm_args if name in self.modes else []

    def mode_prefix_caching(self, name: str | None) -> bool | None:
        """What a built-in caching mode asks for."""
        self._check_mode(name)
        return None if name is None or name in self.modes else BUILT_IN_MODES[name]

    def _check_mode(self, name: str | None) -> None:
        known = BUILT_IN_MODES.keys() | self.modes.keys()
        if name is not None and name not in known:
            text = f"There is no caching mode named {name!r:.60}. {did_you_mean(name, known)}"
            raise Refusal("unknown_workload", text, [{"caching_mode": closest(name, known)}])


def _typical(mean: int | None, least: int | None, most: int | None, preset: int | None) -> int | None:
    if mean is not None:
        return mean
    return preset if most is None else ((most if least is None else least) + most + 1) // 2
