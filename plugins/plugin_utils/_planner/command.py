"""The arguments and environment of one `vllm serve`."""

from __future__ import annotations

from ...module_utils._cpulist import format_list
from ...module_utils._downloads import USERINFO
from ...module_utils._secrets import SECRET_NAME
from .layouts import Seat
from .placement import Placed
from .tasks import would_generate_unasked
from .units import GIB
from .wishes import BIND_VARIABLE, KV_VARIABLE, PROCESSES_VARIABLE

LOOPBACK = "127.0.0.1"
# Without a cache size, vLLM 0.32 wants this share of the node to be free, though an encoder never takes it.
ENCODER_MEMORY_SHARE = 0.001


def arguments(service: Placed, names: list[str], port: int, requests: int, drain_timeout: int) -> list[str]:
    engine, wishes = service.engine, service.engine.wishes
    quantization = wishes.model.quantization
    pools = wishes.traffic.embedding or wishes.model.task != "generate"
    generator = would_generate_unasked(wishes.model, wishes.other_args, wishes.release.table.models)
    replaceable = {
        "--shutdown-timeout": drain_timeout,
        "--disable-access-log-for-endpoints": "/health,/metrics",
        "--gpu-memory-utilization": None if service.kv_bytes else ENCODER_MEMORY_SHARE,
        "--runner": "pooling" if pools and generator else None,
        "--quantization": quantization.method if quantization and quantization.needs_flag else None,
        "--enable-auto-tool-choice": True if wishes.get("tool_parser") and generates(service) else None,
    }
    chunking_chosen = wishes.get("chunked_prefill") is not None
    planned = {
        "--host": LOOPBACK,
        "--port": port,
        "--dtype": service.sizing.dtype,
        "--max-model-len": service.sizing.length,
        "--block-size": service.sizing.layout.block_size,
        "--max-num-seqs": requests,
        "--max-num-batched-tokens": max(requests, engine.batch_tokens(service.sizing.length, service.layout.parallel)),
        "--kv-cache-memory-bytes": service.kv_bytes if service.kv_bytes % GIB else None,
        "--kv-cache-dtype": None if engine.kv_cache_dtype == "auto" else engine.kv_cache_dtype,
        "--tensor-parallel-size": service.layout.parallel if service.layout.parallel > 1 else None,
        "--enable-prefix-caching": _prefix_caching(service),
        "--enable-chunked-prefill": engine.chunked_prefill if chunking_chosen else None,
        "--enforce-eager": engine.eager or None,
        "--tool-call-parser": wishes.get("tool_parser") if generates(service) else None,
        **{flag: value for flag, value in replaceable.items() if flag not in wishes.other_args},
    }
    words = [_word(flag, value) for flag, value in planned.items() if value is not None]
    words += [f"--served-model-name={names[0]}"] if len(names) == 1 else ["--served-model-name", *names]
    return words + list(wishes.other_args.words())


def generates(service: Placed) -> bool:
    return service.engine.wishes.task == "generate"


def environment(service: Placed, seats: list[Seat], step_timeout: int) -> tuple[dict[str, str], list[str]]:
    """The variables, and the names of those whose values are secret and so stay out of the plan."""
    env = {
        BIND_VARIABLE: "|".join(format_list(seat.compute_cpus) for seat in seats),
        "CPU_VISIBLE_MEMORY_NODES": ",".join(dict.fromkeys(str(seat.node.id) for seat in seats)),
        "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": str(step_timeout),
        # The deployment's own wait decides when a start has taken too long.
        "VLLM_ENGINE_READY_TIMEOUT_S": "7200",
        "VLLM_HOST_IP": LOOPBACK,
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        # PyTorch then asks for huge pages, which many distributions give only on request.
        "THP_MEM_ALLOC_ENABLE": "1",
    }
    if service.sizing.one_process:
        env |= _own_binding(seats[0].compute_cpus)
    if service.kv_bytes and service.kv_bytes % GIB == 0:
        env[KV_VARIABLE] = str(service.kv_bytes // GIB)
    env |= service.engine.wishes.other_env
    secret = sorted(name for name, value in env.items() if SECRET_NAME.search(name) or USERINFO.search(value))
    return {name: value for name, value in sorted(env.items()) if name not in secret}, secret


def _own_binding(cpus: list[int]) -> dict[str, str]:
    """What vLLM gives a worker process; and norespect, since the engine inherits the API server's single CPU."""
    return {
        PROCESSES_VARIABLE: "0",
        "OMP_NUM_THREADS": str(len(cpus)),
        "KMP_AFFINITY": f"norespect,granularity=fine,explicit,proclist=[{','.join(map(str, cpus))}]",
        "KMP_BLOCKTIME": "5",
        "KMP_TPAUSE": "0",
    }


def _prefix_caching(service: Placed) -> bool | None:
    """Whether a pooling model can reuse a prefix depends on how it pools, which vLLM knows best."""
    engine = service.engine
    left_to_vllm = engine.prefix_caching and not generates(service) and engine.wishes.get("prefix_caching") is None
    return None if left_to_vllm else engine.prefix_caching


def _word(flag: str, value: object) -> str:
    if isinstance(value, bool):
        return flag if value else f"--no-{flag[2:]}"
    return f"{flag}={value}"
