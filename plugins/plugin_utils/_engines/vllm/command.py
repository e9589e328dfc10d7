"""The arguments and environment of one `vllm serve`."""

from __future__ import annotations

from ....module_utils._base.cpulist import format_list
from ..._base.units import GIB, ceil_div
from ..._plan.allocation import Allocation, RankPlacement
from ..._plan.engine import Launch, Replica
from ..._settings.service import SHARED
from ..hosting import guard_limits
from ..steps import step_seconds
from .arguments.environment import BIND_VARIABLE, KV_VARIABLE, own_binding
from .arguments.tasks import would_generate_unasked
from .choices import Choices
from .inputs import media
from .inputs.adapters import adapter_words
from .memory import shared_memory
from .process import disk_cache
from .speed import speculation, weight_format

LOOPBACK = "127.0.0.1"
# Without a cache size, vLLM 0.32 wants this share of the node to be free, though an encoder never takes it.
ENCODER_MEMORY_SHARE = 0.001
# For Intel's OpenMP and for GCC's: a thread with no work sleeps at once, and leaves its core to another service.
NO_SPINNING = {"KMP_BLOCKTIME": "0", "OMP_WAIT_POLICY": "PASSIVE"}


def launch(setup: Choices, service: Allocation, replica: Replica) -> Launch:
    length, ranks = service.sizing.length, len(replica.placements)
    threads = sum(len(placement.compute_cpus) for placement in replica.placements)
    step_timeout = _step_timeout(setup, service, threads)
    return Launch(
        args=_arguments(setup, service, replica),
        env=_environment(setup, service, replica.placements, step_timeout),
        shared_memory_bytes=shared_memory(ranks, threads),
        # A long prompt takes several steps before its first token.
        longest_silence_seconds=step_timeout * (1 + ceil_div(length, setup.batch_tokens(length, ranks))),
        disk_cache=disk_cache.planned(
            setup.resolved, service.sizing.layout, length, service.sizing.shape.replicas, replica
        )
        if setup.has_disk_cache
        else None,
    )


def _arguments(setup: Choices, service: Allocation, replica: Replica) -> list[str]:
    resolved, names, requests = setup.resolved, replica.served_names, replica.max_requests
    quantization = resolved.model.quantization
    pools = resolved.traffic.embedding or resolved.model.task != "generate"
    generator = would_generate_unasked(resolved.model, resolved.other_args, resolved.release.table.models)
    # The operator's extra arguments may replace these.
    replaceable = {
        "--shutdown-timeout": replica.drain_timeout,
        "--disable-access-log-for-endpoints": "/health,/metrics",
        "--gpu-memory-utilization": None if service.kv_bytes else ENCODER_MEMORY_SHARE,
        "--runner": "pooling" if pools and generator else None,
        "--quantization": quantization.method if quantization and quantization.needs_flag else None,
        "--enable-auto-tool-choice": True if setup.parsers.tools else None,
        **media.default_flags(resolved),
    }
    chunking_chosen = resolved.requested.chunked_prefill is not None
    planned = {
        "--host": LOOPBACK,
        "--port": replica.port,
        "--dtype": service.sizing.dtype,
        "--max-model-len": service.sizing.length,
        "--block-size": service.sizing.layout.block_size,
        "--max-num-seqs": requests,
        "--max-num-batched-tokens": max(requests, setup.batch_tokens(service.sizing.length, service.layout.parallel)),
        "--kv-cache-memory-bytes": service.kv_bytes if service.kv_bytes % GIB else None,
        "--kv-cache-dtype": None if setup.kv_cache_dtype == "auto" else setup.kv_cache_dtype,
        "--tensor-parallel-size": service.layout.parallel if service.layout.parallel > 1 else None,
        "--enable-prefix-caching": _prefix_caching(setup),
        "--enable-chunked-prefill": setup.chunked_prefill if chunking_chosen else None,
        "--enforce-eager": setup.eager or None,
        "--tool-call-parser": setup.parsers.tools,
        "--reasoning-parser": setup.parsers.reasoning,
        "--speculative-config": speculation.configuration(setup.speculation, requests),
        "--kv-transfer-config": disk_cache.transfer_config(replica.cache_port) if setup.has_disk_cache else None,
        **{flag: value for flag, value in replaceable.items() if flag not in resolved.other_args},
    }
    words = [_word(flag, value) for flag, value in planned.items() if value is not None]
    words += adapter_words(resolved.settings.adapters)
    words += [f"--served-model-name={names[0]}"] if len(names) == 1 else ["--served-model-name", *names]
    return words + list(resolved.other_args.words())


def _environment(
    setup: Choices, service: Allocation, placements: list[RankPlacement], step_timeout: int
) -> dict[str, str]:
    env = {
        BIND_VARIABLE: "|".join(format_list(placement.compute_cpus) for placement in placements),
        "CPU_VISIBLE_MEMORY_NODES": ",".join(dict.fromkeys(str(placement.node.id) for placement in placements)),
        "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": str(step_timeout),
        # The deployment's own wait decides when a start has taken too long.
        "VLLM_ENGINE_READY_TIMEOUT_S": "7200",
        # The guard does not read a form, in which a recording comes with its n.
        "VLLM_MAX_N_SEQUENCES": "128",
        "VLLM_HOST_IP": LOOPBACK,
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        # PyTorch then asks for huge pages, which many distributions give only on request.
        "THP_MEM_ALLOC_ENABLE": "1",
    }
    env |= guard_limits(setup, service)
    if setup.is_one_process(service.sizing.shape):
        env |= own_binding(placements[0].compute_cpus)
    if setup.resolved.settings.cores == SHARED:
        env |= NO_SPINNING
    env |= media.environment(setup.resolved) | speculation.environment(setup.speculation, setup.resolved)
    if service.kv_bytes and service.kv_bytes % GIB == 0:
        env[KV_VARIABLE] = str(service.kv_bytes // GIB)
    dtype = service.sizing.dtype
    env |= weight_format.environment(setup.weight_format(dtype), setup.own_layers(dtype), setup.resolved)
    return env | setup.resolved.other_env


def _step_timeout(setup: Choices, service: Allocation, threads: int) -> int:
    """vLLM kills a worker whose step outlasts this, and one full prefill on a slow CPU can outlast its default."""
    chosen = setup.resolved.other_env.get("VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS", "")
    if chosen.isdecimal():
        return int(chosen)
    tokens = setup.batch_tokens(service.sizing.length, service.layout.parallel)
    is_native = setup.resolved.host.has_bf16 or service.sizing.dtype == "float32"
    return step_seconds(setup.resolved.model, tokens, threads, is_native)


def _prefix_caching(setup: Choices) -> bool | None:
    """Whether a pooling model can reuse a prefix depends on how it pools, which vLLM knows best."""
    left_to_vllm = (
        setup.prefix_caching and setup.resolved.task != "generate" and setup.resolved.requested.prefix_caching is None
    )
    return None if left_to_vllm else setup.prefix_caching


def _word(flag: str, value: object) -> str:
    if isinstance(value, bool):
        return flag if value else f"--no-{flag[2:]}"
    return f"{flag}={value}"
