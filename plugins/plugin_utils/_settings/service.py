"""What an operator may ask for: one service's settings, and a host's whole request."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from ...module_utils._base import paths
from ...module_utils._contracts.plan import WeightFormat
from ...module_utils._contracts.raw import RawJson
from .._base.units import parse_engine_number, parse_size
from .._base.validation import RAW, Count, Input, Line, OneOrMany, PublicLine, Size, Spec, Whole, matching
from .host import Host
from .measuring import Amount, Demand, Targets
from .model import Adapter, Model
from .neighbours import OwnFolder

TESTED_VERSION = "0.32.0"
DEFAULT_ENGINE = "vllm"
DEFAULT_SERVICE = "default"
DEFAULT_PORT = 8000
DEFAULT_DRAIN_SECONDS = 300
LONGEST_THAT_FITS = -1
MOST_REPLICAS = 64
MOST_ADAPTERS = 32
SHARED, OFF = "shared", "off"
DTYPE_SPELLINGS = {"auto": None, "bf16": "bfloat16", "half": "float16", "fp16": "float16"}
DTYPE_SPELLINGS |= {"float": "float32", "fp32": "float32"}


def _length(value: object) -> int:
    if str(value).lower() in ("auto", "-1"):
        return LONGEST_THAT_FITS
    if not re.fullmatch(r"[1-9]\d{0,9}[kK]?", str(value).strip()):
        raise ValueError("write a number of tokens above zero, or auto")
    return parse_engine_number(str(value))


def _dtype(value: object) -> object:
    return DTYPE_SPELLINGS.get(value.lower(), value.lower()) if isinstance(value, str) else value


def _weight_format(value: object) -> object:
    spelt = value.strip().lower() if isinstance(value, str) else value
    if spelt not in ("auto", "native", "float16", "fp16", "int8", "int4", None):
        raise ValueError("write auto, native, float16, int8 or int4")
    return {"auto": None, "fp16": "float16"}.get(str(spelt), spelt)


def speculation_word(value: object) -> object:
    """YAML reads a bare off as false, and an INI inventory leaves either as text."""
    spelt = str(value).strip().lower().replace("-", "") if isinstance(value, (str, bool)) else None
    if spelt in ("off", "false", "no", "none"):
        return "off"
    return "ngram" if spelt == "ngram" else value


def _speculation(value: object) -> object:
    value = speculation_word(value)
    if not isinstance(value, (dict, Model)) and value not in ("off", "ngram", None):
        raise ValueError("write off or ngram, or give the model that model_info returns for a draft model")
    return value


def _parser(value: object) -> object:
    if not re.fullmatch(r"\w[\w.-]*", name := str(speculation_word(value)).strip()):
        raise ValueError("write auto, off, or the name of one of the engine's parsers, such as hermes")
    # YAML reads a bare on as true.
    return None if name.lower() in ("auto", "none", "true") else name


def _cores(value: object) -> object:
    text = str(value).strip().lower()
    if text != SHARED and not re.fullmatch(r"0*[1-9]\d{0,8}(\.0*)?", text):
        raise ValueError("write a whole number above 0, or shared")
    return SHARED if text == SHARED else int(float(text))


def _percentage(value: object) -> object:
    if value is None:
        return None
    if not (found := re.fullmatch(r"\s*(\d{1,2}|100)(\.0*)?\s*%?\s*", str(value))):
        raise ValueError("write a whole percentage from 0 to 100, such as 10")
    return int(found[1])


def _size_or_zero(value: object) -> int:
    """Zero lets one host undo what its group sets."""
    return 0 if re.fullmatch(r"0+(\.0*)?\s*([kmgt]i?)?b?", str(value).strip().lower()) else parse_size(value)


def _lasting_folder(folder: str) -> str:
    if f"{folder}/".startswith(("/tmp/", "/var/tmp/", "/home/", "/root/", "/run/", "/dev/", "/proc/", "/sys/")):
        raise ValueError(
            "the unit's sandbox hides that place, or it is not a disk. Name a folder such as /srv/kv-cache"
        )
    return folder


def _not_the_guards(name: str) -> str:
    if name == "FORWARDED_ALLOW_IPS":
        raise ValueError("with it, any local user could pass for the gateway. Remove it")
    return name


def _env_value(value: object) -> object:
    """YAML turns a bare true into a boolean, and engines read their switches as 1 and 0."""
    return int(value) if isinstance(value, bool) else value


ServiceName = Annotated[str, matching(r"[A-Za-z0-9][\w-]{0,39}", "use up to 40 letters, digits, _ and -")]
ServedName = Annotated[
    Line, matching(r"[^\s-](.{0,254}\S)?", "use up to 256 characters, not starting with - or a space")
]
EnvName = Annotated[str, matching(r"[A-Za-z_]\w*", "a variable's name has only letters, digits and _")]
Version = Annotated[str, matching(r"\d+\.\d+\.\d+[\w.]*", "write a version such as 0.32.0")]
Port = Annotated[Count, Field(le=65535)]
SizeOrZero = Annotated[int, BeforeValidator(_size_or_zero), Spec(type="raw", default=None)]
Parser = Annotated[str | None, BeforeValidator(_parser), Spec(type="raw", default="auto")]
State = Literal["present", "drained", "stopped", "absent"]


class EngineSettings(Input):
    """Those that a variable, an extra argument and a workload can each set."""

    max_model_len: Annotated[int, BeforeValidator(_length), RAW] | None = None
    """The most tokens in one request, counting its prompt and its answer. The value auto means the longest that fits
    the cache. The default comes from the workload.
    """
    block_size: Count | None = None
    """The number of tokens in one block of the KV cache. It must be a multiple of 32, and is normally 128."""
    dtype: Annotated[Literal["bfloat16", "float16", "float32"] | None, BeforeValidator(_dtype)] = None
    """The number format that the model computes in, which is bfloat16, float16 or float32. By default the planner
    chooses one for the CPU.
    """
    weight_format: Annotated[WeightFormat | None, BeforeValidator(_weight_format), Spec(default="auto")] = None
    """How the model's weights are stored and multiplied, which is auto, native, float16, int8 or int4. The value auto
    takes the fastest way that changes answers by no more than rounding. The value native leaves vLLM untouched. The
    value int8 is faster still and halves the weights, but changes answers a little. The value int4 nearly halves them
    again, and changes answers more.
    """
    kv_cache_dtype: Annotated[Literal["auto", "fp8", "fp8_e4m3", "fp8_e5m2", "u8"], Spec(choices=None)] | None = None
    """The number format of the KV cache, which is auto, fp8, fp8_e4m3 or fp8_e5m2. The fp8 formats halve a 16-bit
    cache, can change answers, and need AVX-512. The engine ovms has u8 in their place.
    """
    prefix_caching: bool | None = None
    """Whether a request reuses the work done for an earlier prompt with the same beginning."""
    enforce_eager: bool | None = None
    """Whether to skip compiling the model. It then starts sooner, and serves more slowly."""
    tensor_parallel_size: Count | None = None
    """The number of processes (ranks) that each replica's model is split over, so that it can use several NUMA nodes.
    """
    tool_parser: Parser = None
    """What finds tool (function) calls in the model's text. It is auto, off, or the name of one of the engine's
    parsers. The value auto chooses by the model's chat template. Without a parser, a request with tools is refused.
    """
    reasoning_parser: Parser = None
    """What moves the model's thinking out of its answer, into a field of its own. It is auto, off, or the name of one
    of the engine's parsers.
    """
    served_names: Annotated[list[ServedName], OneOrMany, RAW] = []
    """The names by which clients ask for the model. The default is the Hub id, or the folder's name."""


class ServiceSettings(EngineSettings):
    model: Model | None = None
    engine: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)] = DEFAULT_ENGINE
    """The program that serves the model. The page on other engines names those besides vllm, of which one reads GGUF
    files. A variable that the engine cannot honour is refused.
    """
    state: State = "present"
    workload: str = "chat"
    """The kind of traffic to size for. It is chat, agent, rag, code, summarization, long_context, embedding,
    reranking, transcription, or the name of one of your own.
    """
    caching_mode: str | None = None
    """A named set of arguments for comparing runs with and without prefix caching. It is baseline, production, or one
    of the caching_modes in the workloads file.
    """
    goal: Literal["throughput", "latency"] = "throughput"
    """Whether the planner and tune favour many requests at once (throughput), or the speed of a single one (latency).
    """
    speculation: Annotated[Literal["off", "ngram"] | Model | None, BeforeValidator(_speculation)] = None
    concurrency: Count | None = None
    """The number of requests that a host should serve at once. If it is set, the KV cache is sized to hold them, and
    not from the host's RAM.
    """
    kv_cache_space: Size | None = None
    """The size of the KV cache, such as 16GiB. This is the memory that holds running requests, summed over the
    service's replicas on the host.
    """
    disk_cache_size: SizeOrZero = 0
    """The disk that a service may use on each host, such as 100GiB, to keep what it has read of prompts through
    evictions and restarts. If it is unset or 0, there is no disk tier.
    """
    disk_cache_dir: Annotated[OwnFolder, AfterValidator(_lasting_folder)] = str(paths.DISK_CACHES)
    """A folder on a local disk of the host, in which each replica gets a private one for that tier."""
    latency_targets: Targets = Targets()
    """The times that a request should stay within. The keys are first_token_ms, per_token_ms and request_ms, and each
    is optional. The gateway lets in no more requests at once than are predicted to meet them, and plan, benchmark and
    tune judge by them.
    """
    demand: Demand = Demand()
    """The busiest hour's traffic on the whole fleet, as requests_per_minute, or as people and the requests_per_hour of
    each. plan then says whether the fleet meets it, and how many hosts of each kind would.
    """
    traffic_share: Annotated[int | None, BeforeValidator(_percentage), RAW] = None
    """The percentage of its served names' conversations that this service takes, from 0 to 100. The services that have
    those names and no share take the rest. A change to it restarts nothing.
    """
    adapters: Annotated[dict[ServedName, Adapter], Field(max_length=MOST_ADAPTERS)] = {}
    cores: Annotated[int | Literal["shared"], BeforeValidator(_cores)] | None = None
    """The number of physical cores for the service, including any that handle HTTP and scheduling. With shared, it
    takes turns on a small set of cores with the other services that say so.
    """
    replicas: Annotated[Count, Field(le=MOST_REPLICAS)] | None = None
    """The number of independent copies of vLLM on a host. By default there is one for each NUMA node."""
    extra_args: Annotated[list[PublicLine], OneOrMany, RAW] = []
    """More arguments for the engine's command. If the planner would also set one of vLLM's, the plan is made with your
    value. With another engine, such an argument is refused.
    """
    extra_env: dict[
        Annotated[EnvName, AfterValidator(_not_the_guards)], Annotated[Line, BeforeValidator(_env_value)]
    ] = {}
    """More environment variables for the engine. Their values stay private, except for well-known settings."""

    @property
    def own_cores(self) -> int | None:
        return self.cores if isinstance(self.cores, int) else None

    @property
    def draft(self) -> Model | None:
        return self.speculation if isinstance(self.speculation, Model) else None


class Tuned(Input):
    """What tune may choose."""

    dtype: Literal["bfloat16", "float32"] | None = None
    weight_format: Literal["native", "float16"] | None = None
    kv_cache_dtype: Literal["fp8"] | None = None
    enforce_eager: bool | None = None
    replicas: Annotated[Count, Field(le=MOST_REPLICAS)] | None = None
    tensor_parallel_size: Count | None = None
    front_end_cores: Whole | None = None
    batch_tokens: Count | None = None
    max_num_seqs: Count | None = None


class Request(ServiceSettings):
    """Its service settings are the defaults of each of its ``services``."""

    host: Host
    services: dict[ServiceName, RawJson | None] = {}
    custom_workloads: RawJson = {}
    """Your own workloads by name, in the same form as under the key workloads in a workloads file."""
    reserved_memory: SizeOrZero = 0
    """Memory that the plan leaves to other software on the host, such as 8GiB."""
    reserved_cores: Annotated[Whole, Spec(type="raw", default=None)] = 0
    """The number of physical cores that the plan leaves to other software on the host."""
    host_price: Amount | None = None
    """What the host costs for an hour, in any currency. plan then gives the cost of a million tokens."""
    teams: Count = 1
    port: Port = DEFAULT_PORT
    drain_timeout: Whole = DEFAULT_DRAIN_SECONDS
    version: Version = TESTED_VERSION
