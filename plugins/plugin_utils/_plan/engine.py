"""What the planner asks of an inference engine. The planner knows none of an engine's flags or variables.

A service runs as one or more replicas, which are independent copies of the engine. A replica has one or more ranks,
which are workers that each hold a share of the model on one NUMA node, with a KV cache of their own.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ...module_utils._contracts.host import CalibrationProgram
from ...module_utils._contracts.interface import Api, Interface
from ...module_utils._contracts.plan import DiskCache, Service, Speculation, WeightFormat
from .._base.refusal import Change
from .._hardware.cpus import Cpu
from .._settings.host import Host
from .._settings.model import Model
from .._settings.service import Tuned
from .allocation import Allocation, CacheLayout, Footprint, RankPlacement, Shape
from .machine import Machine
from .resolved_settings import ResolvedSettings, ServiceRequest

# The code and the text of each warning.
Advice = Iterator[tuple[str, str]]


class Overheads(NamedTuple):
    """What is spent outside the kernels: in each step, for each layer of a step, and for each request in a step."""

    step: float
    layer: float
    request: float


class WeightBytes(NamedTuple):
    """Of a weight that every token passes through, of an expert's, and of the output layer's."""

    dense: float
    experts: float
    head: float


class Parsers(NamedTuple):
    """The engine's names for what finds tool calls and thinking in a model's text. None where nothing does."""

    tools: str | None
    reasoning: str | None


class Kernels(NamedTuple):
    """What an engine makes of a CPU, with one service's number formats."""

    # A calibration holds for kernels of the same name.
    name: str
    # Reached by one core in a cycle, in products of matrices and in attention.
    operations_per_cycle: float
    attention_per_cycle: float
    # The shares that it draws of what a core can read, and of what the memory or a die's link is rated for.
    core_draw: float
    shared_draw: float
    # The bytes of a weight, if it is packed anew.
    packed_bytes: WeightBytes | None
    overhead_seconds: Overheads
    # Between the ranks of a replica.
    exchange_bytes_per_second: float
    # Widens the range, for kernels of which little has been measured.
    doubt: float = 1.0
    # The overheads in calls from Python, for a host whose calibration has timed one.
    overhead_calls: Overheads | None = None


class Engine(Protocol):
    # As plans store it, and as messages print it.
    name: str
    title: str
    default_block_size: int
    # The settings that choose how it computes: its own choice first, and those that change answers last.
    number_formats: Sequence[Change]

    def version(self, vllm_version: str) -> str:
        """Its own, on a host with that vllm_version."""

    def check_host(self, host: Host) -> None:
        """Raises Refusal for a CPU that the engine does not run on."""

    def set_up(self, request: ServiceRequest) -> Setup:
        """Reads the extra arguments, and raises Refusal for a model or a setting that the engine cannot run."""

    def version_advice(self, version: str) -> Advice: ...

    def interface(self, api: Api) -> Interface:
        """What hosts and gateways need to talk to a replica."""

    def tuning_axes(self, untuned: Service, has_latency_targets: bool, may_use_fp8_cache: bool) -> list[list[Tuned]]:
        """What tune may try, the most promising first. Each inner list holds changes that exclude each other."""

    def trial(self, service: Service, model_folder: str) -> list[str] | None:
        """Arguments for the engine's Python, if the service has a setting that only a test on the host can allow."""

    def kernels(
        self, host: Host, cpu: Cpu, model: Model, dtype: str, weight_format: WeightFormat, eager: bool
    ) -> Kernels:
        """What it makes of the CPU's peak rates, for the prediction of speed."""

    def step_tokens(self, service: Service) -> int:
        """The most tokens that a planned service computes in one step."""

    def calibration(self, service: Service, model: Model) -> CalibrationProgram | None:
        """What times the service's kernels on the host, if anything can."""


# Raises Refusal for a name that it does not know.
FindEngine = Callable[[str], Engine]


@dataclass(frozen=True)
class Splits:
    """The numbers of ranks that a model can be divided among, smallest first."""

    sizes: list[int]
    # What rules out the others, to follow the word "with": "its 32 heads".
    limited_by: str


@dataclass(frozen=True)
class Replica:
    """What the planner has decided for one replica."""

    name: str
    served_names: list[str]
    port: int
    # 0 without a disk cache.
    cache_port: int
    placements: list[RankPlacement]
    max_requests: int
    drain_timeout: int


@dataclass(frozen=True)
class Launch:
    """How one replica is started."""

    args: list[str]
    # The planner keeps the values of secret variables out of the plan.
    env: dict[str, str]
    shared_memory_bytes: int
    # How long a healthy replica may work on a request without sending a byte.
    longest_silence_seconds: int
    disk_cache: DiskCache | None = None


@dataclass(frozen=True)
class Setup(ABC):
    """An engine set up for one service: the choices that do not depend on free memory, and the sums that do."""

    resolved: ResolvedSettings
    dtype: str
    # Whether float32 should replace that dtype if there is room for it.
    try_float32: bool
    kv_cache_dtype: str
    block_size: int
    prefix_caching: bool
    # Whether the model runs without being compiled.
    eager: bool
    # It may be LONGEST_THAT_FITS.
    max_model_len: int
    api: Api
    # False where the running engine cannot be held to the planned number of blocks.
    cache_is_exact: bool
    speculation: Speculation
    # Whether requests may carry images or recordings.
    takes_media: bool
    # Python packages that the service needs beside the engine.
    packages: list[str]
    parsers: Parsers

    @property
    def has_disk_cache(self) -> bool:
        return False

    @abstractmethod
    def weight_format(self, dtype: str) -> WeightFormat: ...

    @abstractmethod
    def splits(self) -> Splits: ...

    @abstractmethod
    def cache_layout(self, dtype: str, parallel: int) -> CacheLayout: ...

    @abstractmethod
    def batch_tokens(self, length: int, parallel: int) -> int:
        """The most tokens that the engine computes in one step."""

    @abstractmethod
    def footprint(self, shape: Shape, dtype: str, length: int, requests: int) -> Footprint: ...

    @abstractmethod
    def review(self, service: Allocation, machine: Machine) -> None:
        """Once every service has its place: raises Refusal if the engine would not start there, and adds reasons."""

    @abstractmethod
    def advice(self, service: Allocation) -> Advice:
        """Warnings that hold for this engine alone."""

    @abstractmethod
    def launch(self, service: Allocation, replica: Replica) -> Launch: ...
