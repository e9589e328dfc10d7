"""Ansible ignores a variable that no role reads, so a misspelt one would silently have no effect."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

import yaml

from .._base.refusal import closest
from .._base.templates import ROLES

PREFIX = "vllm_"


@cache
def _known_names() -> set[str]:
    defaults = (yaml.safe_load(path.read_bytes()) for path in ROLES.glob("*/defaults/main.yml"))
    return {"vllm_hosts", *(name for role in defaults for name in role)}


def misspellings(names: Iterable[str]) -> dict[str, str]:
    """A warning for each name that looks like one of the collection's variables, and is not."""
    unknown = {name for name in names if name.lower().startswith(PREFIX)} - _known_names()
    return {name: _warning(name) for name in sorted(unknown)}


def _warning(name: str) -> str:
    nearest = closest(name[len(PREFIX) :], (known.removeprefix(PREFIX) for known in _known_names()), cutoff=0.55)
    hint = f" Did you mean {PREFIX}{nearest}?" if nearest else ""
    return f"{name} is not a variable of cpuserve.llm, so it has no effect.{hint}"
