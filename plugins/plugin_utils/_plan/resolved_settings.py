"""Merges a service's variables, extra arguments, tuning result and workload, and remembers who said what."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from ...module_utils._contracts.model import Task
from ...module_utils._contracts.plan import Reason, Source, Warning, WeightFormat
from .._base.refusal import Refusal
from .._settings.host import Host
from .._settings.model import Model
from .._settings.service import EngineSettings, ServiceSettings, Tuned
from .._settings.workloads import EMBEDDING, TRANSCRIPTION, Catalogue, Traffic

# The fields of RequestedValues, so that mypy checks a name wherever one is passed.
Key = Literal[
    "max_model_len",
    "block_size",
    "dtype",
    "weight_format",
    "kv_cache_dtype",
    "prefix_caching",
    "enforce_eager",
    "tensor_parallel_size",
    "tool_parser",
    "reasoning_parser",
    "served_names",
    "replicas",
    "rank_kv_bytes",
    "max_num_seqs",
    "batch_tokens",
    "chunked_prefill",
    "front_end_cores",
    "binding",
]
KEYS: tuple[Key, ...] = get_args(Key)


@dataclass
class RequestedValues:
    """The settings that more than one source can ask for. None leaves a setting to the planner."""

    max_model_len: int | None = None
    block_size: int | None = None
    dtype: str | None = None
    weight_format: WeightFormat | None = None
    kv_cache_dtype: str | None = None
    prefix_caching: bool | None = None
    enforce_eager: bool | None = None
    tensor_parallel_size: int | None = None
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    served_names: list[str] | None = None
    replicas: int | None = None
    # The KV cache of each rank.
    rank_kv_bytes: int | None = None
    # The most requests that a replica serves at once.
    max_num_seqs: int | None = None
    # The most tokens in one step.
    batch_tokens: int | None = None
    # Whether a long prompt may be computed over several steps.
    chunked_prefill: bool | None = None
    front_end_cores: int | None = None
    # The CPUs of each rank.
    binding: list[list[int]] | None = None

    @classmethod
    def of(cls, settings: EngineSettings | Tuned) -> RequestedValues:
        return cls(**{key: value for key, value in vars(settings).items() if key in KEYS and value != []})

    def given(self) -> dict[Key, object]:
        values = vars(self)
        return {key: values[key] for key in KEYS if values[key] is not None}


@dataclass(frozen=True)
class ServiceRequest:
    """All that is known of a service before an engine has read it."""

    name: str
    settings: ServiceSettings
    model: Model
    host: Host
    version: str
    catalogue: Catalogue
    tuned: Tuned | None
    teams: int = 1

    def traffic(self, task: Task) -> Traffic:
        """chat is only the default workload, and means nothing to a model that cannot chat."""
        usual = TRANSCRIPTION if self.model.transcribes else "chat" if task == "generate" else EMBEDDING
        traffic = self.catalogue.traffic(usual if self.settings.workload == "chat" else self.settings.workload)
        return replace(traffic, teams=self.teams)


@dataclass(kw_only=True)
class ResolvedSettings:
    """One service on its way to a plan: what was asked, and the reasons and warnings so far."""

    name: str
    settings: ServiceSettings
    model: Model
    host: Host
    traffic: Traffic
    # The engine's own flag or variable for each setting that an extra argument can give, for messages.
    spellings: Mapping[Key, str] = field(default_factory=dict)
    task: Task = "generate"
    requested: RequestedValues = field(default_factory=RequestedValues)
    sources: dict[Key, Source] = field(default_factory=dict)
    reasons: dict[str, Reason] = field(default_factory=dict)
    warnings: list[Warning] = field(default_factory=list)

    def gather(self, request: ServiceRequest, from_workload: Iterable[RequestedValues], extra: RequestedValues) -> None:
        """Each source overrides those before it, but the operator's variables and extra arguments must agree."""
        for requested in from_workload:
            self._add(requested, "workload")
        self._add(
            RequestedValues(prefix_caching=request.catalogue.mode_prefix_caching(self.settings.caching_mode)),
            "workload",
        )
        if request.tuned:
            tuned = RequestedValues.of(request.tuned)
            if self.settings.concurrency:
                tuned.max_num_seqs = None
            self._add(tuned, "tuning")
        variables = RequestedValues.of(self.settings)
        self.check_agreement(extra, variables)
        self._add(extra, "extra")
        self._add(variables, "variable")

    def check_agreement(self, arguments: RequestedValues, others: RequestedValues, variable: str | None = None) -> None:
        """``others`` come from ``variable``, or else each from the variable of its own name."""
        given = arguments.given()
        for key, value in others.given().items():
            if given.get(key, value) != value:
                raise Refusal(
                    "conflict",
                    f"{self.spellings[key]} in vllm_extra_args says {given[key]}, but {variable or f'vllm_{key}'} "
                    f"says {value}. Remove one of them.",
                    [{key: None}] if key in EngineSettings.model_fields else [],
                )

    def is_exact(self, key: Key) -> bool:
        """An operator's own value is obeyed or refused. A workload's serves a whole fleet, and may give way."""
        return self.sources.get(key) in ("variable", "extra")

    def origin(self, key: Key) -> str:
        source = self.sources[key]
        if source == "workload":
            return f"the workload {self.traffic.name}"
        if source == "tuning":
            return "the tuning result"
        return f"vllm_{key}" if source == "variable" else f"the extra {self.spellings[key]}"

    def credit(self, key: Key, setting: str | None = None) -> None:
        """Gives as a setting's reason that it was asked for, and by whom."""
        self.explain(setting or key, self.sources[key], f"Set by {self.origin(key)}.")

    def explain(self, setting: str, source: Source, text: str) -> None:
        self.reasons[setting] = Reason(source=source, text=text)

    def warn(self, code: str, text: str) -> None:
        self.warnings.append(Warning(code=code, text=text, service=self.name))

    def _add(self, requested: RequestedValues, source: Source) -> None:
        for key, value in requested.given().items():
            setattr(self.requested, key, value)
            self.sources[key] = source
