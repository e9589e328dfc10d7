"""A host as the planner takes it: read by host_facts, or written by hand."""

from __future__ import annotations

import re
from collections import Counter
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, Field, WrapValidator, model_validator

from ...module_utils._base.cpulist import format_list
from ...module_utils._contracts.host import FORMAT_VERSION
from .._base.refusal import Refusal, closest
from .._base.units import parse_size
from .._hardware.completion import MOST_CORES, MOST_SOCKETS, completed
from .._hardware.measured import Measured, or_nothing

ARCH_ALIASES = {"amd64": "x86_64", "x86-64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}
Isa = Literal["amx", "avx512", "avx2", "sve", "neon", "rvv", "vsx", "vxe", "none"]


def _bytes(value: object) -> object:
    return parse_size(value) if isinstance(value, str) and not value.isdecimal() else value


def _bandwidth(value: object) -> object:
    """Unlike sizes, bandwidths are quoted in powers of 1000."""
    if value is None:
        return None
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?(?:e\+?\d\d?)?)\s*(?:([gt])(i)?b(?:/s)?)?", str(value).strip().lower())
    rate = float(match[1]) * (1024 if match[3] else 1000) ** {"g": 3, "t": 4}.get(match[2], 0) if match else 0
    if not 1e9 <= rate <= 1e15:
        raise ValueError("write the whole host's bytes a second, or a rate such as 460GB/s")
    return rate


def _plain_name(value: object) -> object:
    if not isinstance(value, str):
        return value
    return ARCH_ALIASES.get(value.lower(), value.lower().replace("-", ""))


def _cores(value: object) -> object:
    """A flat list cannot say which CPUs are threads of one core."""
    if not isinstance(value, list) or not all(isinstance(core, list) for core in value):
        raise ValueError("write a list of CPUs for each core, as in [[0, 32], [1, 33]], or [[0], [1]] without threads")
    return value


Bytes = Annotated[int, BeforeValidator(_bytes), Field(ge=0, le=1 << 60)]
Core = Annotated[list[int], Field(min_length=1)]
Cores = Annotated[list[Core], BeforeValidator(_cores)]


class Facts(BaseModel):
    """A key that is not understood is refused, since the plan would silently be for another machine."""

    # What host_facts returns, but planning does not use.
    unused_keys: ClassVar[set[str]] = set()
    example: ClassVar[str] = ""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        for key in values:
            if key not in cls.model_fields and key not in cls.unused_keys:
                meant = closest(key, cls.model_fields.keys() - values.keys() - {"format_version", "measured_speed"})
                guess = f" Did you mean {meant}?" if meant else ""
                raise ValueError(f"{key!s:.60} is not a known key.{guess} Write it as in {cls.example}")
        return values


class NumaNode(Facts):
    unused_keys = {"total_memory_bytes"}
    example = "{id: 0, cores: [[0, 32], [1, 33]], memory_bytes: 64GiB}, where cores has a list of CPUs for each core"

    id: int = Field(ge=0)
    cores: Cores = []
    isolated_cores: Cores = []
    memory_bytes: Bytes | None = None


class Host(Facts):
    unused_keys = {"logical_cpus", "online_cpus", "total_memory_bytes", "cgroup"}
    example = "{arch: x86_64, isa: avx512, native_bf16: true, physical_cores: 32, memory_bytes: 62GiB, numa_nodes: []}"

    format_version: int = Field(FORMAT_VERSION, le=FORMAT_VERSION)
    arch: Annotated[str | None, BeforeValidator(_plain_name)] = None
    isa: Annotated[Isa | None, BeforeValidator(_plain_name)] = None
    native_bf16: bool | None = None
    cpu_flags: list[str] | None = None
    cpu_model: str | None = None
    sockets: int | None = Field(None, ge=1, le=MOST_SOCKETS)
    memory_bandwidth: Annotated[float | None, BeforeValidator(_bandwidth)] = None
    physical_cores: int | None = Field(None, ge=0, le=MOST_CORES)
    memory_bytes: Bytes | None = None
    numa_nodes: list[NumaNode] | None = None
    isolated_cpus: list[int] | None = None
    efficiency_cpus: list[int] | None = None
    huge_pages_bytes: int | None = None
    cpu_quota: float | None = Field(None, gt=0, lt=1e9)
    online_cores: int | None = None
    governor: str | None = None
    energy_preference: str | None = None
    transparent_huge_pages: str | None = None
    measured_speed: Annotated[Measured, WrapValidator(or_nothing)] = Field(default_factory=Measured)

    @model_validator(mode="before")
    @classmethod
    def _completed(cls, values: object) -> object:
        if isinstance(values, dict) and (values.get("cpu_model") or values.get("sockets")):
            return completed(values)
        return values

    @model_validator(mode="after")
    def _distinct_ids(self) -> Host:
        nodes = self.numa_nodes or []
        if len(nodes) != len({node.id for node in nodes}):
            raise ValueError("numa_nodes names a node twice. Give each its own id")
        cpus = {node.id: [cpu for core in node.cores for cpu in core] for node in nodes}
        everywhere = [cpu for own in cpus.values() for cpu in own]
        if len(everywhere) == len(set(everywhere)):
            return self
        twice = next(cpu for cpu, count in Counter(everywhere).items() if count > 1)
        sharing = [node for node, own in cpus.items() if twice in own]
        if len(sharing) > 1 and len({frozenset(cpus[node]) for node in sharing}) == 1:
            raise Refusal(
                "emulated_numa",
                f"The NUMA nodes {format_list(sharing)} all have the same CPUs, which is how the kernel shows emulated "
                "NUMA. vLLM would keep to one such node's slice of the memory. Boot without numa=fake, which "
                "/proc/cmdline shows. In facts by hand, give each node its own CPUs.",
            )
        raise ValueError(f"numa_nodes names CPU {twice} twice. Each CPU belongs to one core of one node")

    def unmeasured(self) -> Host:
        return self.model_copy(update={"measured_speed": Measured()})

    @property
    def has_bf16(self) -> bool:
        return self.isa == "amx" if self.native_bf16 is None else self.native_bf16

    @property
    def lacks_arm_bf16(self) -> bool:
        """vLLM chooses its BF16 instructions for Arm when it is built, and does not ask the CPU that runs it."""
        return self.arch == "aarch64" and not self.has_bf16

    @property
    def lacks_16_bit_kernels(self) -> bool:
        """oneDNN has none for plain AVX2. The later AVX2 CPUs for which it has some all list avx_vnni."""
        return self.isa == "avx2" and self.cpu_flags is not None and "avx_vnni" not in self.cpu_flags

    @property
    def has_avx512(self) -> bool:
        return self.isa in ("amx", "avx512")
