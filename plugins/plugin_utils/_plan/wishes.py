"""Merges a service's variables, extra arguments, tuning result and workload, and remembers who said what."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, get_args

from ...module_utils._base.cpulist import parse_list
from ...module_utils._contracts.plan import Reason, Source, Warning
from .._base.refusal import Refusal
from .._base.units import GIB
from .._engines.vllm.engine_args import SWITCHES, VALUE_FLAGS, parse_arguments
from .._engines.vllm.flags import Passed
from .._engines.vllm.overrides import overridden
from .._engines.vllm.tasks import Served, own_task
from .._engines.vllm.versions import Release
from .._settings.model import Model
from .._settings.service import EngineSettings, ServiceSettings, Tuned
from .._settings.workloads import EMBEDDING, Catalogue, Traffic

KV_VARIABLE = "VLLM_CPU_KVCACHE_SPACE"
BIND_VARIABLE = "VLLM_CPU_OMP_THREADS_BIND"
PROCESSES_VARIABLE = "VLLM_ENABLE_V1_MULTIPROCESSING"
RESERVED_ENV = {
    "VLLM_API_KEY": "use vllm_api_keys",
    "HF_TOKEN": "the service runs offline. Use vllm_hf_token",
    "CPU_VISIBLE_MEMORY_NODES": f"it follows from the placement. Name CPUs with {BIND_VARIABLE}",
}
FLAG_OF = {key: flag for flag, key in (VALUE_FLAGS | SWITCHES).items()}


@dataclass
class Wishes:
    """One service on its way to a plan: what was asked, and the reasons and warnings so far."""

    name: str
    settings: ServiceSettings
    model: Model
    traffic: Traffic
    release: Release
    task: Served = "generate"
    values: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    other_args: Passed = field(default_factory=Passed)
    other_env: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, Reason] = field(default_factory=dict)
    warnings: list[Warning] = field(default_factory=list)

    @property
    def reaches_hub_files(self) -> bool:
        """Whether the operator has given the engine a cache of the Hub, or the Hub itself."""
        online = self.other_env.get("HF_HUB_OFFLINE", "1").lower() not in ("1", "true", "yes", "on")
        return online or bool(self.other_env.keys() & {"HF_HOME", "HF_HUB_CACHE", "VLLM_MODEL_REDIRECT_PATH"})

    def get(self, key: str) -> Any:
        return self.values.get(key)

    def is_exact(self, key: str) -> bool:
        """An operator's own value is obeyed or refused. A workload's serves a whole fleet, and may give way."""
        return self.sources.get(key) in ("variable", "extra")

    def origin(self, key: str) -> str:
        source = self.sources[key]
        if source == "workload":
            return f"the workload {self.traffic.name}"
        if source == "tuning":
            return "the tuning result"
        return f"vllm_{key}" if source == "variable" else f"the extra {FLAG_OF.get(key, BIND_VARIABLE)}"

    def obey(self, key: str, setting: str | None = None) -> Any:
        self.explain(setting or key, self.sources[key], f"Set by {self.origin(key)}.")
        return self.values[key]

    def explain(self, setting: str, source: Source, text: str) -> None:
        self.reasons[setting] = Reason(source=source, text=text)

    def warn(self, code: str, text: str) -> None:
        self.warnings.append(Warning(code=code, text=text, service=self.name))

    def add(self, values: dict[str, Any], source: Source) -> None:
        self.values.update(values)
        self.sources.update(dict.fromkeys(values, source))


def gather_wishes(
    name: str, settings: ServiceSettings, catalogue: Catalogue, tuned: Tuned | None, release: Release
) -> Wishes:
    if settings.model is None:
        raise Refusal("invalid_setting", "No model is named. Set vllm_model to a Hub id or a folder on the host.")
    extra = parse_arguments(settings.extra_args, "vllm_extra_args", release)
    workload = settings.workload
    if workload == "chat" and _as_served(settings.model, extra.others, release).task != "generate":
        workload = EMBEDDING  # chat is only the default, and means nothing to a model that cannot generate
    wishes = Wishes(name, settings, settings.model, catalogue.traffic(workload), release)
    for items, where in (
        (wishes.traffic.definition.vllm_args, f"vllm_args of the workload {workload}"),
        (catalogue.mode_arguments(settings.caching_mode), f"vllm_args of the caching mode {settings.caching_mode}"),
    ):
        arguments = parse_arguments(items, where, release)
        wishes.add(arguments.settings, "workload")
        wishes.other_args.update(arguments.others)
    if tuned:
        wishes.add(
            tuned.model_dump(exclude_none=True, exclude={"max_num_seqs"} if settings.concurrency else None), "tuning"
        )
    wishes.other_args.update(extra.others)
    wishes.model = _as_served(settings.model, wishes.other_args, release)
    extras = _agreed(extra.settings, _read_environment(wishes), "vllm_extra_env")
    names = (*EngineSettings.model_fields, "replicas")
    variables = {key: value for key in names if (value := getattr(settings, key)) not in (None, [])}
    _agreed(extras, variables, "vllm_{key}")
    wishes.add(extras, "extra")
    wishes.add(variables, "variable")
    return wishes


def _as_served(model: Model, flags: Passed, release: Release) -> Model:
    model = overridden(model, flags)
    task = own_task(model, release.table.models)
    return model if task == model.task or task not in get_args(Served) else model.model_copy(update={"task": task})


def _agreed(flags: dict[str, Any], others: dict[str, Any], other_name: str) -> dict[str, Any]:
    for key, value in others.items():
        if flags.get(key, value) != value:
            raise Refusal(
                "conflict",
                f"{FLAG_OF[key]} in vllm_extra_args says {flags[key]}, but {other_name.format(key=key)} "
                f"says {value}. Remove one of them.",
                [{key: None}] if key in EngineSettings.model_fields else [],
            )
    return flags | others


def _read_environment(wishes: Wishes) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in wishes.settings.extra_env.items():
        if name in RESERVED_ENV:
            raise Refusal("reserved_argument", f"vllm_extra_env may not hold {name}: {RESERVED_ENV[name]}.")
        if name == KV_VARIABLE:
            if not value.isdecimal() or not int(value):
                text = f"{name} is {value!r:.40}, but vLLM takes only whole GiB above zero. Use vllm_kv_cache_space."
                raise Refusal("invalid_setting", text)
            values["rank_kv_bytes"] = int(value) * GIB
        elif name == BIND_VARIABLE:
            values["binding"] = _binding(value)
        else:
            wishes.other_env[name] = value
    return values


def _binding(value: str) -> list[list[int]]:
    try:
        ranks = [sorted(parse_list(part)) for part in value.split("|")]
    except ValueError:
        ranks = [[]]
    if not all(ranks):
        text = f"{BIND_VARIABLE} is {value!r:.60}. Give CPU lists such as 0-15|16-31, or leave the binding to the plan."
        raise Refusal("invalid_setting", text)
    return ranks
