"""Changes to vLLM, one in each module. vLLM calls apply() in each of its processes, as the plugin `cpuserve`."""

from __future__ import annotations

import importlib
import os

# Such as restart,usage. A patch reaches into vLLM, so whoever starts it names those that fit its version.
VARIABLE = "CPUSERVE_PATCHES"
PATCHES = (
    "restart",
    "page_cache",
    "slot_mapping",
    "speculative_sampling",
    "kernels",
    "usage",
    "teams",
    "error_text",
    "cohere_clients",
    "parsers",
)


def wanted() -> list[str]:
    return [name for name in os.environ.get(VARIABLE, "").split(",") if name]


def apply() -> None:
    if unknown := [name for name in wanted() if name not in PATCHES]:
        raise ValueError(f"{VARIABLE} names {', '.join(unknown)}, but the patches are {', '.join(PATCHES)}.")
    for name in dict.fromkeys(wanted()):
        importlib.import_module(f"{__name__}.{name}").register()
