"""What a deployment asks of an engine: what to install, and how a unit starts it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ...module_utils._contracts.interface import LogPatterns
from ...module_utils._contracts.plan import Instance
from ...module_utils._contracts.record import Uses
from .._base.templates import ROLES
from .._plan.engine import Engine

FILES = ROLES / "vllm" / "files"


@dataclass(frozen=True)
class Program:
    """An engine that is not a Python package."""

    # In its bin folder.
    name: str
    release_url: str
    # By system, as in ubuntu-24.04-x86_64: the archive's path below that URL.
    archives: Mapping[str, str]
    # By the system's family.
    os_packages: Mapping[str, list[str]]


@dataclass(frozen=True)
class Recipe:
    """An add-on. With a ``program`` it takes the runtime's place, and otherwise it extends the runtime's Python."""

    key: str
    title: str
    version: str
    requirements: list[str]
    # Path -> text.
    code: dict[str, str]
    check: list[str]
    logs: LogPatterns
    program: Program | None = None


@dataclass(frozen=True)
class Places:
    """Where a replica's things lie on its host."""

    uses: Uses
    runtime: Path
    addon: Path | None
    # Each start finds this folder empty.
    scratch: Path
    # What its disk cache, if it has one, keeps until a reboot.
    disk_cache_run: Path

    @property
    def python(self) -> str:
        return f"{self.runtime}/venv/bin/python"

    def with_addon(self, env: Mapping[str, str]) -> dict[str, str]:
        """The add-on's packages follow the operator's own."""
        folders = [env.get("PYTHONPATH"), f"{self.addon}/packages"]
        return {**env, "PYTHONPATH": ":".join(filter(None, folders))}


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
    def recipe(self, has_disk_cache: bool) -> Recipe | None:
        """None if the runtime alone serves."""

    def start(self, instance: Instance, places: Places) -> Start: ...


def source_files(*paths: str) -> dict[str, str]:
    return {path: (FILES / path).read_text(encoding="utf-8") for path in paths}
