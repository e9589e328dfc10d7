"""The variables of vLLM's environment that the planner also sets: reads the operator's, and writes a binding."""

from __future__ import annotations

from .....module_utils._base.cpulist import parse_list
from ...._base.refusal import Refusal
from ...._base.units import GIB
from ...._plan.resolved_settings import RequestedValues

KV_VARIABLE = "VLLM_CPU_KVCACHE_SPACE"
BIND_VARIABLE = "VLLM_CPU_OMP_THREADS_BIND"
PROCESSES_VARIABLE = "VLLM_ENABLE_V1_MULTIPROCESSING"
RESERVED_ENV = {
    "VLLM_API_KEY": "use vllm_api_keys",
    "HF_TOKEN": "the service runs offline. Use vllm_hf_token",
    "CPUSERVE_WEIGHT_FORMAT": "use vllm_weight_format",
    "CPUSERVE_KERNELS": "it follows from the model, the CPU and vllm_weight_format",
    "CPUSERVE_PATCHES": "it follows from vllm_version",
    "CPU_VISIBLE_MEMORY_NODES": f"it follows from the placement. Name CPUs with {BIND_VARIABLE}",
}


def own_binding(cpus: list[int]) -> dict[str, str]:
    """The binding that vLLM would give a worker process. norespect lets it leave the one CPU that it inherits."""
    return {
        PROCESSES_VARIABLE: "0",
        "OMP_NUM_THREADS": str(len(cpus)),
        "KMP_AFFINITY": f"norespect,granularity=fine,explicit,proclist=[{','.join(map(str, cpus))}]",
        "KMP_BLOCKTIME": "5",
        "KMP_TPAUSE": "0",
    }


def read_environment(env: dict[str, str]) -> tuple[RequestedValues, dict[str, str]]:
    requested, others = RequestedValues(), {}
    for name, value in env.items():
        if name in RESERVED_ENV:
            raise Refusal("reserved_argument", f"vllm_extra_env may not hold {name}: {RESERVED_ENV[name]}.")
        if name == KV_VARIABLE:
            if not value.isdecimal() or not int(value):
                text = f"{name} is {value!r:.40}, but vLLM takes only whole GiB above zero. Use vllm_kv_cache_space."
                raise Refusal("invalid_setting", text)
            requested.rank_kv_bytes = int(value) * GIB
        elif name == BIND_VARIABLE:
            requested.binding = _binding(value)
        else:
            others[name] = value
    return requested, others


def _binding(value: str) -> list[list[int]]:
    try:
        ranks = [sorted(parse_list(part)) for part in value.split("|")]
    except ValueError:
        ranks = [[]]
    if not all(ranks):
        text = f"{BIND_VARIABLE} is {value!r:.60}. Give CPU lists such as 0-15|16-31, or leave the binding to the plan."
        raise Refusal("invalid_setting", text)
    return ranks
