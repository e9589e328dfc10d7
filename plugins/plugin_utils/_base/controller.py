"""What differs between controllers: the version of pydantic, and how ansible-core hands values over."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from ansible.utils import vars as ansible_vars

try:
    from pydantic import VERSION

    PYDANTIC_VERSION: str | None = str(VERSION)
except ImportError:
    PYDANTIC_VERSION = None

HAS_PYDANTIC = tuple(map(int, (PYDANTIC_VERSION or "0").split(".")[:2])) >= (2, 7)


def pydantic_problem() -> str:
    found = f", not {PYDANTIC_VERSION}" if PYDANTIC_VERSION else ""
    return f"cpuserve.llm needs pydantic 2.7 or later{found}: {sys.executable} -m pip install 'pydantic>=2.7'"


def native(value: Any) -> Any:
    """Pydantic, json and pathlib cannot see through Ansible's own kinds of text and containers."""
    if hasattr(ansible_vars, "transform_to_native_types"):
        return ansible_vars.transform_to_native_types(value, redact=False)
    return _native_before_2_19(value)


def _native_before_2_19(value: Any) -> Any:
    if getattr(value, "__ENCRYPTED__", False):
        value = value.data
    if isinstance(value, str):
        return str.__str__(value)  # str() would keep the subclass
    if isinstance(value, Mapping):
        return {_native_before_2_19(key): _native_before_2_19(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_native_before_2_19(item) for item in value]
    return value
