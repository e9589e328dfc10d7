"""What an operator may ask for: one service's settings, and a host's whole request."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from ...module_utils._base import paths
from ...module_utils._contracts.plan import WeightFormat
from ...module_utils._contracts.raw import RawJson
from .._base.units import parse_engine_number, parse_size
from .._base.validation import Count, Input, Line, OneOrMany, Size, Whole, matching
from .host import Host
from .measuring import Amount, Demand, Targets
from .model import Adapter, Model
from .neighbours import OwnFolder

TESTED_VERSION = "0.32.0"
DEFAULT_ENGINE = "vllm"
DEFAULT_SERVICE = "default"
LONGEST_THAT_FITS = -1
MOST_REPLICAS = 64
MOST_ADAPTERS = 32
SHARED = "shared"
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
    if spelt not in ("auto", "native", "float16", "fp16", "int8", None):
        raise ValueError("write auto, native, float16 or int8")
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


def _cores(value: object) -> object:
    text = str(value).strip().lower()
    if text != SHARED and not re.fullmatch(r"0*[1-9]\d{0,8}(\.0*)?", text):
        raise ValueError("write a whole number above 0, or shared")
    return SHARED if text == SHARED else int(float(text))


def _size_or_zero(value: object) -> int:
    """Zero lets one host undo what its group sets."""
    return 0 if re.fullmatch(r"0+(\.0*)?\s*([kmgt]i?)?b?", str(value).strip().lower()) else parse_size(value)


def _lasting_folder(folder: str) -> str:
    if f"{folder}/".startswith(("/tmp/", "/var/tmp/", "/home/", "/root/", "/run/", "/dev/", "/proc/", "/sys/")):
        raise ValueError(
            "the unit's sandbox hides that place, or it is not a disk. Name a folder such as /srv/kv-cache"
        )
    return folder


def _env_value(value: object) -> object:
    """YAML turns a bare true into a boolean, and engines read their switches as 1 and 0."""
    return int(value) if isinstance(value, bool) else value


ServiceName = Annotated[str, matching(r"[A-Za-z0-9][\w-]{0,39}", "use up to 40 letters, digits, _ and -")]
ServedName = Annotated[
    Line, matching(r"[^\s-](.{0,254}\S)?", "use up to 256 characters, not starting with - or a space")
]
EnvName = Annotated[str, matching(r"[A-Za-z_]\w*", "a variable's name has only letters, digits and _")]
Version = Annotated[str, matching(r"\d+\.\d+\.\d+[\w.]*", "write a version such as 0.32.0")]
State = Literal["present", "drained", "stopped", "absent"]


class EngineSettings(Input):
    """Those that a variable, an extra argument and a workload can each set."""

    max_model_len: Annotated[int, BeforeValidator(_length)] | None = None
    block_size: Count | None = None
    dtype: Annotated[Literal["bfloat16", "float16", "float32"] | None, BeforeValidator(_dtype)] = None
    weight_format: Annotated[WeightFormat | None, BeforeValidator(_weight_format)] = None
    kv_cache_dtype: Literal["auto", "fp8", "fp8_e4m3", "fp8_e5m2", "u8"] | None = None
    prefix_caching: bool | None = None
    enforce_eager: bool | None = None
    tensor_parallel_size: Count | None = None
    tool_parser: Annotated[str, matching(r"\w[\w.-]*", "name one of vLLM's parsers, such as hermes")] | None = None
    served_names: Annotated[list[ServedName], OneOrMany] = []


class ServiceSettings(EngineSettings):
    model: Model | None = None
    engine: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)] = DEFAULT_ENGINE
    state: State = "present"
    workload: str = "chat"
    caching_mode: str | None = None
    goal: Literal["throughput", "latency"] = "throughput"
    speculation: Annotated[Literal["off", "ngram"] | Model | None, BeforeValidator(_speculation)] = None
    concurrency: Count | None = None
    kv_cache_space: Size | None = None
    disk_cache_size: Annotated[int, BeforeValidator(_size_or_zero)] = 0
    disk_cache_dir: Annotated[OwnFolder, AfterValidator(_lasting_folder)] = str(paths.DISK_CACHES)
    latency_targets: Targets = Targets()
    demand: Demand = Demand()
    adapters: Annotated[dict[ServedName, Adapter], Field(max_length=MOST_ADAPTERS)] = {}
    cores: Annotated[int | Literal["shared"], BeforeValidator(_cores)] | None = None
    replicas: Annotated[Count, Field(le=MOST_REPLICAS)] | None = None
    extra_args: Annotated[list[Line], OneOrMany] = []
    extra_env: dict[EnvName, Annotated[Line, BeforeValidator(_env_value)]] = {}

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
    # What the plan leaves to other software on the host.
    reserved_memory: Annotated[int, BeforeValidator(_size_or_zero)] = 0
    reserved_cores: Whole = 0
    host_price: Amount | None = None
    port: Annotated[Count, Field(le=65535)] = 8000
    drain_timeout: Whole = 300
    version: Version = TESTED_VERSION
