"""Converts each weight as soon as it has been loaded, so that a model never has to fit in memory in 16 bits.

vLLM allocates all weights first, but those take no memory until they are written.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module, Parameter
from torch.utils._python_dispatch import TorchDispatchMode


def replace(owner: Any, name: str, function: Callable[..., Any]) -> None:
    """The function gets the one that it replaces, before that one's arguments."""
    replaced = getattr(owner, name)
    setattr(owner, name, functools.wraps(replaced)(lambda *given, **named: function(replaced, *given, **named)))


def after_creating(method: type, then: Callable[[Module], None]) -> None:
    """Calls ``then`` with each layer that this method of vLLM's has just given its weights."""

    def create(create_weights: Callable[..., None], self: Any, layer: Module, *given: Any, **named: Any) -> None:
        create_weights(self, layer, *given, **named)
        then(layer)

    replace(method, "create_weights", create)


class CopyCounter(TorchDispatchMode):
    """Counts what is written to a weight. A loader may get one shard, or more than this rank's share."""

    def __init__(self, weight: Parameter) -> None:
        super().__init__()
        self.address, self.missing = weight.untyped_storage().data_ptr(), weight.numel()

    def __torch_dispatch__(self, operator: Any, _types: Any, given: Any = (), named: Any = None) -> Any:
        if operator is torch.ops.aten.copy_.default and given[0].untyped_storage().data_ptr() == self.address:
            self.missing -= given[0].numel()
        return operator(*given, **named or {})


def when_loaded(weight: Any, convert: Callable[[], object]) -> None:
    """A weight that its model fills in some other way is converted with the rest, at the end."""
    counter = CopyCounter(weight)

    def load(loader: Callable[..., Any], *given: Any, **named: Any) -> Any:
        with counter:
            result = loader(*given, **named)
        if counter.missing == 0:
            convert()
        return result

    replace(weight, "weight_loader", load)


def release(*weights: Parameter) -> None:
    """They stay, empty, since vLLM asks them for their device and type."""
    for weight in weights:
        weight.data = weight.data.new_empty(0)
    # tcmalloc would keep the pages. glibc returns them by itself.
    getattr(ctypes.CDLL(None), "MallocExtension_ReleaseFreeMemory", lambda: None)()
