"""The settings that are worth measuring on vLLM, as changes to the planner's own choice."""

from __future__ import annotations

from ....module_utils._contracts.plan import Service
from ..._settings.service import MOST_REPLICAS, Tuned

SMALL_BATCH_TOKENS = 512


def tuning_axes(untuned: Service, has_latency_targets: bool, may_use_fp8_cache: bool) -> list[list[Tuned]]:
    """What tends to matter most comes first, since the time may run out."""
    replicas, parallel, first = len(untuned["instances"]), untuned["tensor_parallel_size"], untuned["instances"][0]
    for_throughput = untuned["goal"] == "throughput"
    layouts = [Tuned(replicas=2 * replicas)] if for_throughput and 2 * replicas <= MOST_REPLICAS else []
    layouts.append(Tuned(front_end_cores=0 if first["front_end_cores"] else 1))
    if replicas * parallel > 1:
        layouts.append(Tuned(tensor_parallel_size=1 if parallel > 1 else replicas))
    # Fewer requests at once answer sooner, and more yield more tokens.
    requests = max(1, first["max_requests"] // 2) if has_latency_targets else 2 * first["max_requests"]
    numbers = [Tuned(dtype="bfloat16" if untuned["dtype"] == "float32" else "float32")]
    # int8 and int4 change answers, and the trials' random prompts say nothing of speculation. So none is tried.
    if untuned["dtype"] != "float32":
        numbers.append(Tuned(weight_format="float16" if untuned["weight_format"] == "native" else "native"))
    return [
        numbers,
        layouts,
        [Tuned(batch_tokens=SMALL_BATCH_TOKENS)],
        *([[Tuned(max_num_seqs=requests)]] if for_throughput else []),
        [Tuned(enforce_eager=not untuned["enforce_eager"])],
        [Tuned(kv_cache_dtype="fp8")] if may_use_fp8_cache else [],
    ]
