"""The role's variables, less "vllm_", sorted by who reads them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator, Field

from ...module_utils._base.paths import DISK_CACHES, fingerprint
from ...module_utils._contracts.install import InstallSource
from ...module_utils._contracts.load import LatencyTargets
from ...module_utils._contracts.model import AdapterInfo, ModelInfo
from ...module_utils._contracts.raw import RawJson
from ...module_utils._model.sources import is_folder
from .._base.refusal import Refusal, did_you_mean
from .._base.validation import Count, Input, Line, OneOrMany, Whole, matching, validated
from .gateway import GatewaySettings
from .measuring import Measuring, Targets
from .neighbours import Neighbours
from .service import (
    DEFAULT_ENGINE,
    DEFAULT_SERVICE,
    MOST_ADAPTERS,
    TESTED_VERSION,
    ServedName,
    ServiceName,
    ServiceSettings,
    State,
    Version,
    speculation_word,
)

# Service -> served name -> the adapter.
Adapters = Mapping[str, Mapping[str, AdapterInfo]]
Url = Annotated[Line, matching(r"(https?|file)://\S+", "write a URL")]


def _speculation(value: object) -> object:
    value = speculation_word(value)
    if value not in ("off", "ngram", None) and "/" not in str(value):
        raise ValueError("write off, ngram, or a draft model's Hub id or folder")
    return value


class Probe(Input):
    name: str | None = None
    path: Annotated[str, matching(r"/[!-~]*", "write a path such as /v1/completions")] | None = None
    body: RawJson
    contains: str | None = None


class ServiceChoice(Input):
    """What the role, not the planner, reads of a service."""

    model: Line | None = None
    model_revision: Line | None = None
    state: State = "present"
    probes: list[Probe] = []
    speculation: Annotated[Line | None, BeforeValidator(_speculation)] = None
    adapters: Annotated[dict[ServedName, Line], Field(max_length=MOST_ADAPTERS)] = {}

    @property
    def adapter_choices(self) -> dict[str, ServiceChoice]:
        """A Hub id may end in @REVISION."""
        parts = {
            name: (text, "", "") if is_folder(text) else text.partition("@") for name, text in self.adapters.items()
        }
        return {name: ServiceChoice(model=part[0], model_revision=part[2]) for name, part in parts.items()}

    @property
    def draft(self) -> ServiceChoice | None:
        """The draft model, as a choice of its own."""
        return None if self.speculation in ("off", "ngram", None) else ServiceChoice(model=self.speculation)


class Install(Input):
    version: Version = TESTED_VERSION
    install_source: InstallSource = "release"
    release_url: Url = "https://github.com/vllm-project/vllm/releases/download"
    release_sha256: Annotated[str, matching(r"[0-9a-f]{64}", "write 64 hexadecimal digits")] | None = None
    torch_index_url: Url | None = None
    pip_packages: Annotated[list[Line], OneOrMany] = []
    extra_packages: Annotated[list[Line], OneOrMany] = []
    existing_path: Annotated[Line, matching(r"/[^\s:]*", "write an absolute path without spaces or colons")] | None = (
        None
    )
    bundle: str | None = None
    hf_token: str | None = None
    download_env: dict[str, Line] = {}


class Operation(Input):
    services: dict[ServiceName, RawJson | None] = {}
    workloads_file: str | None = None
    tuning_file: str | None = None
    drain_timeout: Whole = 300
    start_timeout: Count = 1800
    max_unavailable: Annotated[str, matching(r"[1-9]\d*%?", "write a number of hosts, or a share such as 25%")] = "1"
    allow_embedding_change: bool = False
    advertise_address: Annotated[str, Field(pattern=r"^[\w.:-]+$")] | None = None


@dataclass(frozen=True)
class Variables:
    raw: RawJson
    choices: dict[str, ServiceChoice]
    state: State
    install: Install
    operation: Operation
    gateway: GatewaySettings
    measuring: Measuring
    neighbours: Neighbours

    def overrides(self, service: str) -> RawJson:
        return self.operation.services.get(service) or {}

    def planner_options(
        self, models: Mapping[str, ModelInfo], drafts: Mapping[str, ModelInfo], adapters: Adapters
    ) -> RawJson:
        """For the services that have a model in ``models``. The planner leaves the others out."""
        options = _own(self.raw, ServiceSettings, *ServiceChoice.model_fields) | {
            "custom_workloads": self.raw.get("custom_workloads"),
            "reserved_memory": self.raw.get("reserved_memory"),
            "reserved_cores": self.raw.get("reserved_cores"),
            "host_price": self.raw.get("host_price"),
            "port": self.gateway.port,
            "drain_timeout": self.operation.drain_timeout,
            "version": self.install.version,
        }
        chosen = {
            name: {
                "model": model,
                "speculation": drafts.get(name) if choice.draft else choice.speculation,
                "adapters": adapters.get(name),
            }
            for name, choice in self.choices.items()
            if (model := models.get(name))
        }
        if not self.operation.services:
            return options | (chosen[DEFAULT_SERVICE] if models else {"state": "absent"})
        services = {}
        for name in self.choices:
            own = _own(self.overrides(name), ServiceSettings, *ServiceChoice.model_fields)
            if not self.overrides(name).get("model"):
                own.setdefault("served_names", self.raw.get("served_names"))
            services[name] = own | chosen[name] if name in models else {"state": "absent"}
        return options | {"services": services}

    def digests(self) -> dict[str, str]:
        """Of each variable that shapes the engines and is set, so that a later run can tell what an edit changed."""
        names = {*ServiceSettings.model_fields, "model_revision", "services", "custom_workloads", "version"}
        names -= {"state", "demand", "latency_targets"}
        names |= {"reserved_memory", "reserved_cores", "unit_overrides"}
        names |= set() if self.neighbours.models_dir == Neighbours().models_dir else {"models_dir"}
        given = {name: self.raw[name] for name in sorted(names) if self.raw.get(name) not in (None, [], {})}
        usual = {"weight_format": "auto", "engine": DEFAULT_ENGINE, "disk_cache_dir": str(DISK_CACHES)}
        given = {name: value for name, value in given.items() if value != usual.get(name)}
        return {name: fingerprint([repr(value)])[:8] for name, value in given.items()}

    def targets(self, service: str | None = None) -> LatencyTargets:
        """A service's, or the host's own."""
        given = self.overrides(service or "").get("latency_targets", self.raw.get("latency_targets"))
        return validated(Targets, given or {}, "vllm_latency_targets.").as_dict()

    def has_extra_args(self, service: str) -> bool:
        return bool(self.overrides(service).get("extra_args", self.raw.get("extra_args")))

    def extra_env(self, service: str) -> dict[str, str]:
        return self.service_settings(service).extra_env

    def service_settings(self, service: str) -> ServiceSettings:
        """Less those that name models, which must be read first."""
        given = _own(self.raw | self.overrides(service), ServiceSettings, "model", "speculation", "adapters")
        return validated(ServiceSettings, given, "vllm_")


def read_variables(raw: RawJson) -> Variables:
    operation = validated(Operation, _own(raw, Operation), "vllm_")
    defaults = _own(raw, ServiceChoice)
    hosts_own = validated(ServiceChoice, defaults, "vllm_")
    # These belong to vllm_model, and not to a service's own model.
    of_the_model = dict.fromkeys(("model_revision", "adapters", *["speculation"] * bool(hosts_own.draft)))
    validated(ServiceSettings, _own(raw, ServiceSettings, "model", "speculation", "adapters"), "vllm_")
    choices = {}
    for name, given in (operation.services or {DEFAULT_SERVICE: {}}).items():
        own = given or {}
        known = ServiceSettings.model_fields.keys() | ServiceChoice.model_fields.keys()
        for key in own.keys() - known:
            raise Refusal(
                "invalid_setting", f"vllm_services.{name} has the unknown key {key}. {did_you_mean(key, known)}"
            )
        inherited = defaults | (of_the_model if own.get("model") else {})
        choices[name] = validated(ServiceChoice, inherited | _own(own, ServiceChoice), f"vllm_services.{name}.")
    gateway = validated(GatewaySettings, _own(raw, GatewaySettings), "vllm_")
    install = validated(Install, _own(raw, Install), "vllm_")
    if install.extra_packages and install.install_source == "existing":
        text = "vllm_extra_packages is set, but the environment in vllm_existing_path is yours. Install them there."
        raise Refusal("invalid_setting", text)
    measuring = validated(Measuring, _own(raw, Measuring), "vllm_")
    neighbours = validated(Neighbours, _own(raw, Neighbours), "vllm_")
    return Variables(raw, choices, hosts_own.state, install, operation, gateway, measuring, neighbours)


def _own(values: RawJson, model: type[Input], *but: str) -> RawJson:
    return {key: value for key, value in values.items() if key in model.model_fields and key not in but}
