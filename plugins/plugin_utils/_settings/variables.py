"""The role's variables, less "vllm_", sorted by who reads them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter

from ...module_utils._base.paths import DISK_CACHES, fingerprint
from ...module_utils._contracts.install import InstallSource
from ...module_utils._contracts.load import LatencyTargets
from ...module_utils._contracts.model import AdapterInfo, ModelInfo
from ...module_utils._contracts.raw import RawJson
from ...module_utils._model.sources import is_folder
from .._base.refusal import Refusal, did_you_mean
from .._base.validation import RAW, Count, Input, Line, OneOrMany, Spec, Whole, matching, validated
from .gateway import GatewaySettings
from .measuring import Measuring, Targets
from .neighbours import Neighbours
from .service import (
    DEFAULT_DRAIN_SECONDS,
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
HostsOrShare = Annotated[str, matching(r"[1-9]\d*%?", "write a number of hosts, or a share such as 25%")]
MOST_CANDIDATES = 100
IMAGE_NAME = re.compile(
    r"((?P<host>localhost(:\d+)?|[a-zA-Z\d-]+(\.[a-zA-Z\d-]+)+(:\d+)?|[a-zA-Z\d-]+:\d+)/)?"
    r"(?P<path>[a-z\d][a-z\d._-]*(/[a-z\d][a-z\d._-]*)*)(?P<tag>:\w[\w.-]{0,127})?(?P<digest>@sha256:[0-9a-f]{64})?",
    re.ASCII,
)


def _speculation(value: object) -> object:
    value = speculation_word(value)
    if value not in ("off", "ngram", None) and "/" not in str(value):
        raise ValueError("write off, ngram, or a draft model's Hub id or folder")
    return value


def _image_name(text: str) -> str:
    """Whole, because podman would ask which registry a short name means. Docker's rules fill it in."""
    found = IMAGE_NAME.fullmatch(text.strip().removeprefix("docker://"))
    # A mistyped host must not pass for a name on Docker Hub, which would then be sent the registry's password.
    if not found or (not found["host"] and re.match(r"[^/]*\.", found["path"])):
        raise ValueError("write a name such as registry.example.com/team/image:v1, in lower case and with no login")
    host, path = found["host"] or "docker.io", found["path"]
    library = "library/" if host == "docker.io" and "/" not in path else ""
    return f"{host}/{library}{path}{found['tag'] or ('' if found['digest'] else ':latest')}{found['digest'] or ''}"


class Probe(Input):
    name: str | None = None
    path: Annotated[str, matching(r"/[!-~]*", "write a path such as /v1/completions")] | None = None
    body: RawJson
    contains: str | None = None


PROBES = TypeAdapter(list[Probe])


def _probes(value: object) -> object:
    """Picks the form first, so that a mistake in one form is not also reported as a mistake in the other."""
    return value if isinstance(value, str) else PROBES.validate_python(value)


class ServiceChoice(Input):
    """What the role, not the planner, reads of a service."""

    model: Line | None = None
    """The model to serve, as its id on the Hugging Face Hub or the absolute path of a folder on the host. A GGUF
    model is OWNER/REPOSITORY:QUANTISATION, or the path of its file. It is required wherever a service is present.
    """
    model_revision: Line | None = None
    """The model's branch, tag or commit on the Hub. If it is unset, a host keeps the revision that it has. A new host
    takes the fleet's, or else the Hub's latest.
    """
    state: State = "present"
    """Whether the service gets requests (present), runs without them (drained), is stopped, or is removed (absent).
    Only present needs a model, the network or a plan.
    """
    probes: Annotated[list[Probe] | str, BeforeValidator(_probes), RAW] = []
    """Requests of your own that a replica must answer before a change counts as good. It is the name of a file of cases
    on the controller, or a list. Each entry of a list has a body, and may have a name, a path, and text under contains
    that the answer must hold.
    """
    speculation: Annotated[Line | None, BeforeValidator(_speculation), RAW] = None
    """How to guess tokens ahead, which speeds up a lone request. It is off, ngram to guess from the request's own text,
    or the Hub id or folder of a small draft model. With it, vLLM refuses requests that set min_p or logit_bias, so it
    is off by default.
    """
    adapters: Annotated[dict[ServedName, Line], Field(max_length=MOST_ADAPTERS)] = {}
    """A map from a name that clients ask for to a LoRA adapter of the model. Give the adapter's Hub id, which may end
    in @REVISION, or its folder on the host.
    """

    @property
    def listed_probes(self) -> list[Probe]:
        return [] if isinstance(self.probes, str) else self.probes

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
    """The version of vLLM."""
    install_source: InstallSource = "auto"
    """Where vLLM comes from. auto takes the official wheel where the host can run it, and else the image."""
    image: Annotated[Line, AfterValidator(_image_name)] | None = None
    """The container image for hosts that run one, by its tag or digest. The default is vLLM's own, of vllm_version."""
    registry_username: Line | None = None
    """The user for that image's registry, if it is private."""
    registry_password: Line | None = None
    """That user's password or token. The running service never sees it."""
    release_url: Url = "https://github.com/vllm-project/vllm/releases/download"
    """Where the official wheels are, or a mirror with the same vVERSION/WHEEL layout."""
    release_sha256: Annotated[str, matching(r"[0-9a-f]{64}", "write 64 hexadecimal digits")] | None = None
    """The SHA-256 of the official wheel. If it is set, the download is checked against it."""
    torch_index_url: Url | None = None
    """The URL of a mirror of PyTorch's index of CPU wheels."""
    pip_packages: Annotated[list[Line], OneOrMany, RAW] = []
    """The requirements to install when the source is pip."""
    extra_packages: Annotated[list[Line], OneOrMany] = []
    """Python requirements to install beside vLLM, such as zentorch==2.13.0.1. A bundle includes them."""
    existing_path: Annotated[Line, matching(r"/[^\s:]*", "write an absolute path without spaces or colons")] | None = (
        None
    )
    """For when the source is existing, a virtual environment on the host that already has vLLM. For an engine that is
    one program, it is the folder whose bin has that.
    """
    bundle: str | None = None
    """The folder on the controller that the bundle playbook fills, for hosts without internet access. If it is set, Hub
    models come from it, and so does an image that it holds.
    """
    hf_token: str | None = None
    """An access token for the Hub, which gated and private models need. The running service never sees it."""
    download_env: dict[str, Line] = {}
    """Environment variables for every download, such as https_proxy, SSL_CERT_FILE, PIP_INDEX_URL and HF_ENDPOINT. The
    running service never sees them.
    """


class Operation(Input):
    services: dict[ServiceName, RawJson | None] = {}
    """Several models on one host. Each key is a service's name. Its value overrides the variables for the model,
    traffic, sizes, state and probes, which are named there without their prefix.
    """
    candidates: Annotated[list[Line], OneOrMany, Field(max_length=MOST_CANDIDATES), RAW] = []
    """Up to 100 models for plan to rank on each kind of host, each named as vllm_model would be."""
    workloads_file: str | None = None
    """A YAML file on the controller that defines your own workloads."""
    tuning_file: str | None = None
    """The file on the controller that tune writes and deploy reads. A relative path is beside the inventory."""
    drain_timeout: Whole = DEFAULT_DRAIN_SECONDS
    """The seconds that running requests get to finish before a replica stops."""
    start_timeout: Count = 1800
    """The seconds that a replica gets to start. A first start includes compiling the model."""
    max_unavailable: Annotated[HostsOrShare, Spec(type="raw", default=1)] = "1"
    """How many hosts may restart at once, as a number or as a share such as 25%."""
    rollback_to: Annotated[Line, AfterValidator(str.strip)] | None = None
    """The change that rollback goes back to, as status names it. If it is unset, rollback undoes the latest change."""
    allow_embedding_change: bool = False
    """Whether a served name may move to another embedding model, whose vectors will not match those already stored."""
    allow_regression: bool = False
    """Whether a change may pass fewer of the cases in vllm_probes than the configuration that it replaces. The file's
    pass rate still holds. Set it for one run, with -e.
    """
    advertise_address: Annotated[str, Field(pattern=r"^[\w.:-]+$")] | None = None
    """The name or address at which fleet gateways reach the host. The default is vllm_bind_address, or
    ansible_host if that is a wildcard or loopback address. Prometheus's targets use it too, and else ansible_host.
    """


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
            "teams": len(self.gateway.api_keys) or 1,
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
        names |= {"reserved_memory", "reserved_cores", "unit_overrides", "install_source", "image"}
        names |= set() if self.neighbours.models_dir == Neighbours().models_dir else {"models_dir"}
        given = {name: self.raw[name] for name in sorted(names) if self.raw.get(name) not in (None, [], {})}
        usual = {"weight_format": "auto", "engine": DEFAULT_ENGINE, "disk_cache_dir": str(DISK_CACHES)}
        usual |= dict.fromkeys(("install_source", "tool_parser", "reasoning_parser"), "auto")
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
    if bool(install.registry_username) != bool(install.registry_password):
        raise Refusal("invalid_setting", "Set both vllm_registry_username and vllm_registry_password, or neither.")
    measuring = validated(Measuring, _own(raw, Measuring), "vllm_")
    neighbours = validated(Neighbours, _own(raw, Neighbours), "vllm_")
    return Variables(raw, choices, hosts_own.state, install, operation, gateway, measuring, neighbours)


def _own(values: RawJson, model: type[Input], *but: str) -> RawJson:
    return {key: value for key, value in values.items() if key in model.model_fields and key not in but}
