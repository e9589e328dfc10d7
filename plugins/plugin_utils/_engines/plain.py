"""What the engines other than vLLM have in common here: one rank, text alone, and few settings."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from ...module_utils._contracts.host import CalibrationProgram
from ...module_utils._contracts.plan import Service, WeightFormat
from .._base.refusal import Change, Refusal
from .._base.units import ceil_div
from .._hardware.cpus import Cpu
from .._plan.allocation import Allocation, CacheLayout
from .._plan.engine import Advice, Kernels, Setup, Splits
from .._plan.resolved_settings import Key, RequestedValues, ResolvedSettings, ServiceRequest
from .._settings.host import Host
from .._settings.model import Model
from .._settings.service import LONGEST_THAT_FITS, SHARED, Tuned
from .hosting import Deployable
from .lengths import cut_to_the_model, workload_length
from .steps import planned_step_tokens

# The speed model was fitted to vLLM, and nothing times these engines' kernels.
DOUBT = 2
# As with vLLM, so that a change of engine leaves a service its length.
LENGTH_STEP = 128
# Values that ask for nothing.
HARMLESS: dict[Key, object] = {
    "tensor_parallel_size": 1,
    "weight_format": "native",
    "kv_cache_dtype": "auto",
    "enforce_eager": True,
}
ALWAYS_HONOURED: tuple[Key, ...] = (
    *("max_model_len", "prefix_caching", "tool_parser", "reasoning_parser", "served_names", "replicas"),
    *("rank_kv_bytes", "max_num_seqs", "batch_tokens", "front_end_cores"),
)
PLANNED = {
    **dict.fromkeys(("--host", "--port"), "replicas listen on loopback behind the gateway. Use vllm_port"),
    "--api-key": "it would show in the process list. Use vllm_api_keys",
    "--config": "the planner cannot see into that file. List its settings as arguments",
}
Kind = TypeVar("Kind", bound="PlainSetup")


@dataclass(frozen=True)
class PlainCache(CacheLayout):
    def request_blocks(self, tokens: int, _batch_tokens: int) -> int:
        return ceil_div(tokens, self.block_size)

    def prefix_blocks(self, tokens: int) -> int:
        return tokens // self.block_size


@dataclass(frozen=True)
class PlainSetup(Setup):
    extra_words: list[str]

    @classmethod
    def of(cls: type[Kind], resolved: ResolvedSettings, length_step: int = LENGTH_STEP, **choices: Any) -> Kind:
        """``choices`` are the fields in which the engines differ."""
        if resolved.sources.get("prefix_caching", "rule") != "rule":
            resolved.credit("prefix_caching")
        return cls(
            resolved=resolved,
            prefix_caching=resolved.requested.prefix_caching is not False,
            max_model_len=_length(resolved, length_step),
            api="chat" if resolved.model.chat_template else "completion",
            speculation="off",
            takes_media=False,
            packages=[],
            **choices,
        )

    def weight_format(self, _dtype: str) -> WeightFormat:
        return "native"

    def splits(self) -> Splits:
        return Splits([1], "an engine that is run on one NUMA node")

    def advice(self, _service: Allocation) -> Advice:
        return iter(())


class BaseEngine(Deployable, Protocol):
    """The engine that workloads are written for, and that the speed model was fitted to."""

    # Its versions that have been run with this collection.
    measured_versions: Sequence[str]

    def read_arguments(self, items: Sequence[str], where: str, version: str) -> tuple[RequestedValues, list[str]]:
        """The settings that its arguments ask for, and the flags that only it knows."""


class PlainEngine:
    name: str
    title: str
    own_version: str
    # It is followed by the most tokens in a step.
    step_flag: str
    number_formats: Sequence[Change] = ({},)

    def __init__(self, base: BaseEngine) -> None:
        self.base = base

    def version(self, _vllm_version: str) -> str:
        return self.own_version

    def environment(self, _version: str) -> dict[str, str]:
        return {}

    def check_host(self, host: Host) -> None:
        if host.arch != "x86_64" or host.isa not in ("avx2", "avx512", "amx"):
            text = f"{self.title} is deployed only on x86-64 with AVX2 or later, and this CPU is {host.arch} with"
            raise Refusal("unsupported_cpu", f"{text} {host.isa}. Set vllm_engine to vllm for this host.")

    def version_advice(self, _version: str) -> Advice:
        return iter(())

    def tuning_axes(self, _untuned: Service, _has_targets: bool, _may_use_fp8_cache: bool) -> list[list[Tuned]]:
        return []

    def trial(self, _service: Service, _model_folder: str) -> list[str] | None:
        return None

    def kernels(self, host: Host, cpu: Cpu, model: Model, dtype: str, _format: WeightFormat, eager: bool) -> Kernels:
        kernels = self.base.kernels(host, cpu, model, dtype, "native", eager)
        return kernels._replace(name=f"{self.name} {dtype}", doubt=DOUBT)

    def step_tokens(self, service: Service) -> int:
        return planned_step_tokens(service, self.step_flag)

    def calibration(self, _service: Service, _model: Model) -> CalibrationProgram | None:
        return None


def resolve_plain_settings(
    request: ServiceRequest,
    base: BaseEngine,
    title: str,
    honoured: Mapping[Key, Collection[object]],
    needs_full_attention: bool = True,
) -> ResolvedSettings:
    """``honoured`` holds the values that the engine takes, for settings that not every engine has."""
    settings, traffic = request.settings, request.traffic(request.model.task)
    resolved = ResolvedSettings(
        name=request.name, settings=settings, model=request.model, host=request.host, traffic=traffic
    )
    _check_model(request.model, title, needs_full_attention)
    # A workloads file is written in vLLM's flags, and serves a whole fleet.
    texts = (traffic.definition.vllm_args, request.catalogue.mode_arguments(settings.caching_mode))
    parsed = [base.read_arguments(text, f"vllm_args of the workload {traffic.name}", request.version) for text in texts]
    resolved.gather(request, [requested for requested, _others in parsed], RequestedValues())
    ignored = [flag for _requested, others in parsed for flag in others]
    for key, value in resolved.requested.given().items():
        if key in ALWAYS_HONOURED or value == HARMLESS.get(key) or value in honoured.get(key, ()):
            continue
        if resolved.sources[key] != "workload":
            takes = (
                f", which takes {' or '.join(map(str, honoured[key]))}"
                if key in honoured
                else ", which has no such setting"
            )
            raise _unhonoured(f"{resolved.origin(key)} is {value}", f"{title}{takes}", key)
        ignored.append(key)
        setattr(resolved.requested, key, None)
    if ignored:
        resolved.warn("ignored_argument", f"{title} does not take the workload's {', '.join(ignored)}.")
    features = {"adapters": settings.adapters, "disk_cache_size": settings.disk_cache_size}
    for name, value in {**features, "speculation": settings.speculation not in (None, "off")}.items():
        if value:
            raise _unhonoured(f"vllm_{name} is set", f"{title}, which is deployed without that", name)
    if settings.cores == SHARED:
        raise _unhonoured("vllm_cores is shared", f"{title}, which needs cores of its own", "cores")
    return resolved


def extra_words(resolved: ResolvedSettings, title: str, reserved: Mapping[str, str]) -> list[str]:
    """vllm_extra_args are the engine's own flags. ``reserved`` says what to use for those that the plan sets."""
    items = resolved.settings.extra_args
    try:
        words = [word for item in items for word in (shlex.split(item) if " " in item.partition("=")[0] else [item])]
    except ValueError:
        raise Refusal("invalid_setting", "vllm_extra_args has an unclosed quote. Give each word as an item.") from None
    # A parser may take any abbreviation that is unique.
    flags = tuple(word.partition("=")[0].replace("_", "-") for word in words if word.startswith("--"))
    names = [name for name in reserved if name.replace("_", "-").startswith(flags) or name in words]
    if held := [f"{name}: {reserved[name]}" for name in names]:
        raise Refusal("reserved_argument", f"With {title}, vllm_extra_args may not hold {'. Nor '.join(held)}.")
    return words


def keep_teams_apart(request: ServiceRequest, resolved: ResolvedSettings, title: str) -> None:
    """For an engine that cannot give each team a prefix cache of its own."""
    if request.teams > 1 and not resolved.is_exact("prefix_caching"):
        resolved.requested.prefix_caching = False
        resolved.sources["prefix_caching"] = "rule"
        resolved.explain("prefix_caching", "rule", f"It is off, because {title} has one cache for all teams.")
    elif request.teams > 1 and resolved.requested.prefix_caching:
        resolved.warn("shared_cache", f"{title} has one cache for all teams, so one can tell what another has sent.")


def _unhonoured(what: str, engine: str, key: str) -> Refusal:
    return Refusal("unsupported_feature", f"{what}, but the engine is {engine}.", [{key: None}, {"engine": "vllm"}])


def _check_model(model: Model, title: str, needs_full_attention: bool) -> None:
    obstacles = {
        "generates no text": model.task != "generate" or model.encoder_decoder,
        "takes images or sound": model.multimodal,
        "has layers without full attention": needs_full_attention and not model.has_plain_cache,
    }
    for obstacle in filter(obstacles.get, obstacles):
        text = f"{model.name} {obstacle}, and {title} is deployed only for plain text models."
        raise Refusal("unsupported_model", text, [{"engine": "vllm"}])


def _length(resolved: ResolvedSettings, step: int) -> int:
    limit, wanted = resolved.model.max_context, resolved.requested.max_model_len
    if wanted == LONGEST_THAT_FITS:
        return wanted
    if wanted and wanted > limit and resolved.is_exact("max_model_len"):
        text = f"vllm_max_model_len is {wanted}, but {resolved.model.name} reads at most {limit} tokens."
        raise Refusal("context_too_long", text, [{"max_model_len": limit}])
    if wanted:
        resolved.credit("max_model_len")
    length = wanted or workload_length(resolved, step)
    return length if length <= limit else cut_to_the_model(resolved, length)
