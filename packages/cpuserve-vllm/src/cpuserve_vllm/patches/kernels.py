"""Gives vLLM's layers to our kernels, as far as the plan says. Where it names none, this leaves vLLM untouched.

vLLM's documented hook, a quantisation method of one's own, would make models and the loader take a plain checkpoint for
a quantised one, and cannot stand in for vLLM's own methods. So the modules in layers/ replace single functions.
"""

from __future__ import annotations

import functools
import os
from typing import Any

import torch
from vllm import envs

from ..kernels import problem_with

# For plain linear layers. Such as int8, or float16,native: the first that passes its test on this host is used.
FORMAT_VARIABLE = "CPUSERVE_WEIGHT_FORMAT"
# For the others: attention, experts, and a quantised checkpoint's, such as w4a16_linear or mxfp4_experts.
LAYERS_VARIABLE = "CPUSERVE_KERNELS"
NATIVE = "native"


def register() -> None:
    if not (os.environ.get(FORMAT_VARIABLE) or os.environ.get(LAYERS_VARIABLE)):
        return
    from vllm.model_executor.model_loader.base_loader import BaseModelLoader

    # vLLM's own variables are part of its compile cache's key. The tests wait until a worker needs their outcome.
    envs.environment_variables[FORMAT_VARIABLE] = weight_format
    envs.environment_variables[LAYERS_VARIABLE] = lambda: ",".join(other_layers())
    load_model = BaseModelLoader.load_model

    def load_with_our_kernels(*arguments: Any, **options: Any) -> Any:
        install()
        return load_model(*arguments, **options)

    setattr(BaseModelLoader, load_model.__name__, load_with_our_kernels)


@functools.cache
def weight_format() -> str:
    wanted, *others = (os.environ.get(FORMAT_VARIABLE) or NATIVE).split(",")
    return wanted if wanted == NATIVE or _passes(wanted, NATIVE in others) else NATIVE


@functools.cache
def other_layers() -> list[str]:
    """vLLM has no kernel, or no usable one, for a quantised layer that the plan gives to us."""
    names = filter(None, os.environ.get(LAYERS_VARIABLE, "").split(","))
    return [name for name in names if _passes("float16" if name == "experts" else name.split("_")[0], "_" not in name)]


def _passes(kernel: str, may_fall_back: bool) -> bool:
    problem = problem_with(kernel)
    if problem and not may_fall_back:
        raise RuntimeError(f"The {kernel} kernel failed its test: {problem}.")
    if problem:
        print(f"The {kernel} kernel is not used, so vLLM's own is: {problem}.", flush=True)
    return not problem


@functools.cache
def install() -> None:
    """A module is imported only where it is wanted, since it may not fit another version of vLLM."""
    # vLLM's attention uses AMX wherever the CPU has it, and relies on oneDNN's products to have asked Linux for
    # permission. Ours replace those. Without AMX, this call does nothing.
    torch.cpu._init_amx()
    if weight_format() != NATIVE:
        from ..layers import linear

        linear.install(weight_format(), has_experts="experts" in other_layers())
    if "experts" in other_layers():
        from ..layers import experts

        experts.install("float16" if weight_format() == NATIVE else weight_format())
    if "attention" in other_layers():
        from ..layers import attention

        attention.install()
    for name in (name for name in other_layers() if "_" in name):
        from ..layers import quantised

        quantised.install(*name.split("_"))
