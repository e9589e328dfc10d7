"""Shortens a restart: the engine stops at once, and loads the model that the last start compiled.

vLLM saves the compiled model, loads it again, and then calls finalize_loading on it. Only its GPU compiler's
output has that method, so on a CPU the load counts as failed, and every start compiles anew.

This goes when vllm/compilation/decorators.py checks for the method before it calls it. vLLM 0.35.0 still does not.

Before it exits, the engine thaws the objects that it froze at its start, and Python then takes seconds to collect
them. That goes when EngineCore.shutdown thaws them only for an engine that runs inside its caller's process.
"""

from __future__ import annotations

import functools
import gc
from typing import Any

from torch import compiler


def register() -> None:
    load = compiler.load_compiled_function

    @functools.wraps(load)
    def load_finalized(*args: Any, **options: Any) -> Any:
        loaded = load(*args, **options)
        function = loaded._artifacts.compiled_fn
        if not hasattr(function, "finalize_loading"):
            function.finalize_loading = lambda _config: None
        return loaded

    compiler.load_compiled_function = load_finalized
    gc.unfreeze = lambda: None
