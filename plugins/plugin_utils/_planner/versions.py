"""The facts of each vLLM version. `make versions` reads them out of the version's source archive."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from pydantic import BaseModel

# Part of the code, like any other constant: they are read once, and never change during a run.
TABLES = Path(__file__).with_name("version_tables")
# The versions that the sizing rules and the single-process engine have been run against. Raising the default adds one.
MEASURED_VERSIONS = ("0.32.0",)


class InstallFacts(BaseModel):
    torch: str
    # From the version's own guide. The real tag is worked out when the wheel is built, and has differed.
    wheel_glibc: str
    # Whether it refuses to start on x86-64 without Triton's CPU build.
    needs_triton: bool
    # Modules of roles/vllm/files/cpuserve_vllm.
    patches: list[str]


class VersionTable(BaseModel):
    version: str
    install: InstallFacts


@cache
def known_versions() -> list[str]:
    return sorted(path.stem for path in TABLES.glob("*.json"))


@cache
def version_table(version: str) -> VersionTable | None:
    """None for a version that the collection knows nothing about."""
    if version not in known_versions():
        return None
    return VersionTable.model_validate_json((TABLES / f"{version}.json").read_bytes())
