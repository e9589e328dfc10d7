"""How a host runs our package's calibration for one service."""

from __future__ import annotations

import json

from .....module_utils._contracts.host import CalibrationProgram
from .....module_utils._contracts.plan import Service
from ...._settings.model import Model
from ..arguments.environment import own_binding
from ..support import layers
from . import weight_format


def calibration_program(service: Service, model: Model) -> CalibrationProgram | None:
    """None for a quantised checkpoint, whose kernels cannot be had without loading it."""
    if model.quantization:
        return None
    first, parallel = service["instances"][0], service["tensor_parallel_size"]
    cpus, heads = first["ranks"][0]["cpus"], max(1, model.attention_heads // parallel)
    # The attention kernel is tried on a plain cache, whatever else the model has.
    cache = next((cache for cache in model.caches if cache.kind != "latent"), None)
    order = {
        "cpus": cpus,
        "dtype": service["dtype"],
        "layers": model.layers,
        "hidden": model.hidden_size,
        "feed_forward": model.feed_forward_size // parallel,
        "heads": heads,
        "kv_heads": max(1, cache.kv_heads // parallel) if cache else heads,
        "head_size": cache.head_size if cache else 64,
    }
    env = {**own_binding(cpus), "THP_MEM_ALLOC_ENABLE": "1", "VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}
    env |= {name: first["env"][name] for name in (weight_format.VARIABLE, layers.VARIABLE) if name in first["env"]}
    return {"arguments": ["-m", "cpuserve_vllm.calibrate", json.dumps(order)], "env": env}
