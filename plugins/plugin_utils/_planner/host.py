"""A host as the planner takes it: read by host_facts, or written by hand."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from .refusal import closest
from .units import parse_size

FORMAT_VERSION = 1
ARCH_ALIASES = {"amd64": "x86_64", "x86-64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}
Isa = Literal["amx", "avx512", "avx2", "sve", "neon", "rvv", "vsx", "vxe", "none"]


def _bytes(value: Any) -> Any:
    return parse_size(value) if isinstance(value, str) and not value.isdecimal() else value


def _plain_name(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return ARCH_ALIASES.get(value.lower(), value.lower().replace("-", ""))


Bytes = Annotated[int, BeforeValidator(_bytes), Field(ge=0, le=1 << 60)]
Core = Annotated[list[int], Field(min_length=1)]


class NumaNode(BaseModel):
    id: int = Field(ge=0)
    cores: list[Core] = []
    isolated_cores: list[Core] = []
    memory_bytes: Bytes | None = None


class Host(BaseModel):
    format_version: int = Field(FORMAT_VERSION, le=FORMAT_VERSION)
    arch: Annotated[str | None, BeforeValidator(_plain_name)] = None
    isa: Annotated[Isa | None, BeforeValidator(_plain_name)] = None
    native_bf16: bool | None = None
    cpu_flags: list[str] | None = None
    cpu_model: str | None = None
    physical_cores: int | None = Field(None, ge=0, le=8192)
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

    @model_validator(mode="before")
    @classmethod
    def _no_near_misses(cls, values: Any) -> Any:
        """Facts carry keys that planning does not use, but in a hand-written host a near miss is a typo."""
        if isinstance(values, dict) and "format_version" not in values:
            for key in values.keys() - cls.model_fields.keys():
                meant = closest(key, {"arch", "isa", "physical_cores", "memory_bytes", "numa_nodes", "native_bf16"})
                if meant and meant not in values and key != "logical_cpus":
                    raise ValueError(f"{key} is not a known key. Did you mean {meant}?")
        return values

    @model_validator(mode="after")
    def _distinct_ids(self) -> Host:
        nodes = self.numa_nodes or []
        cpus = [cpu for node in nodes for core in node.cores for cpu in core]
        if len(cpus) != len(set(cpus)) or len(nodes) != len({node.id for node in nodes}):
            raise ValueError("numa_nodes names a node or a CPU twice")
        return self

    @property
    def has_bf16(self) -> bool:
        return self.isa == "amx" if self.native_bf16 is None else self.native_bf16

    @property
    def lacks_16_bit_kernels(self) -> bool:
        """oneDNN has none for plain AVX2. The later AVX2 CPUs for which it has some all list avx_vnni."""
        return self.isa == "avx2" and self.cpu_flags is not None and "avx_vnni" not in self.cpu_flags

    @property
    def has_avx512(self) -> bool:
        return self.isa in ("amx", "avx512")
