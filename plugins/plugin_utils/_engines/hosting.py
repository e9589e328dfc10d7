"""What a deployment asks of an engine: what to install, and how a unit starts it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ...module_utils._contracts.install import Overlay, Wheel
from ...module_utils._contracts.plan import Instance
from ...module_utils._contracts.record import Uses
from ...module_utils._install.kinds import packages_of, runtime_of
from .._base.templates import ROLES
from .._plan.allocation import Allocation
from .._plan.engine import Engine, Setup

FILES = ROLES / "vllm" / "files"
PACKAGE = ROLES.parent / "packages" / "cpuserve-vllm"
ANY_SYSTEM = "any"
# The guard asks the kernel whose connection it is. uvicorn would otherwise let a caller's header name another.
GUARD_ENV = {"FORWARDED_ALLOW_IPS": "0.0.0.0"}


@dataclass(frozen=True)
class Distribution:
    """How a maker publishes one version of an engine: as a wheel, an image, archives or source."""

    # That of its program, in the bin folder of an installation.
    name: str
    title: str
    version: str
    release_url: str
    wheel: Wheel | None = None
    image: str | None = None
    # The architectures of those two, each with the CPU flags that it needs besides those that the planner checks.
    arches: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # For an operator who installs the wheel; and by architecture, for one who does so from a mirror.
    notes: list[str] = field(default_factory=list)
    mirror_notes: Mapping[str, list[str]] = field(default_factory=dict)
    # By system, as in ubuntu-24.04-x86_64, or for ANY_SYSTEM: the archive's path below the release's URL.
    archives: Mapping[str, str] = field(default_factory=dict)
    # If the archive holds source: the commands that make the folder bin from the folder source.
    build: list[list[str]] = field(default_factory=list)
    # By the system's family.
    os_packages: Mapping[str, list[str]] = field(default_factory=dict)

    def archive_for(self, system: str) -> str | None:
        return self.archives.get(system) or self.archives.get(ANY_SYSTEM)

    def __str__(self) -> str:
        return f"{self.title} {self.version}"


@dataclass(frozen=True)
class Places:
    """Where a replica's things lie on its host."""

    uses: Uses
    # Each start finds this folder empty.
    scratch: Path
    # What its disk cache, if it has one, keeps until a reboot.
    disk_cache_run: Path

    def program(self, name: str) -> str:
        return runtime_of(self.uses).program(name)

    def with_overlay(self, env: Mapping[str, str]) -> dict[str, str]:
        """Its packages follow the operator's own."""
        return {**env, "PYTHONPATH": ":".join(filter(None, [env.get("PYTHONPATH"), str(packages_of(self.uses))]))}


@dataclass(frozen=True)
class Start:
    # Our own words, which need no quoting; and then the others, as they are to stand on lines.
    program: str
    lines: list[list[str]]
    env: dict[str, str]
    # That of the disk cache's server, if there is one.
    cache_command: list[str] = field(default_factory=list)
    cache_env: dict[str, str] = field(default_factory=dict)


class Deployable(Engine, Protocol):
    def distribution(self, vllm_version: str) -> Distribution:
        """What its runtime is made from."""

    def overlay(self, has_disk_cache: bool, dtype: str) -> Overlay:
        """What we add to that. Only its self-tests may depend on ``dtype``."""

    def environment(self, version: str) -> dict[str, str]:
        """What every program of that overlay needs, as a replica does."""

    def start(self, instance: Instance, places: Places) -> Start: ...


def guard_limits(setup: Setup, service: Allocation) -> dict[str, str]:
    """What the guard must know of the plan."""
    # Only vLLM's extra arguments are read into the plan.
    calls_tools = setup.parsers.tools or re.search(r"--tool\S*parser\b", " ".join(setup.resolved.settings.extra_args))
    return {"CPUSERVE_LENGTH": str(service.sizing.length), "CPUSERVE_TOOLS": "on" if calls_tools else "off"}


def copies_from_our_package() -> dict[str, str]:
    """For an overlay that lacks the package."""
    files = (PACKAGE / "src/cpuserve_vllm" / name for name in ("guard.py", "usage_log.py"))
    return {f"cpuserve_{file.name}": file.read_text(encoding="utf-8") for file in files}


def source_files(*paths: str) -> dict[str, str]:
    return {path: (FILES / path).read_text(encoding="utf-8") for path in paths}
