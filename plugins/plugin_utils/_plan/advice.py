"""Warnings: what is allowed, but costs speed, memory or answers."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._base.cpulist import format_list
from .._base.units import format_size, round_up
from .._engines.vllm.command import generates
from .._engines.vllm.versions import MEASURED_VERSIONS, known_versions, release
from .._settings.host import Host
from .._settings.service import Request
from .kv_budget import working_set
from .machine import Machine
from .placement import Placed

Advice = Iterator[tuple[str, str]]
# They change the cache or the weights in ways that the planner does not model.
UNMODELLED_FLAGS = (
    *("--speculative-config", "--spec-", "--disable-sliding-window", "--disable-hybrid-kv-cache-manager", "--mamba-"),
    *("--kv-cache-dtype-skip-layers", "--enable-lora", "--quantization-config", "--kv-transfer-config"),
    *("--hf-config-path", "--safetensors-load-strategy", "--cpu-offload-", "--offload-", "--use-replayssm"),
    *("--ec-transfer-config", "--enable-return-routed-experts", "--mm-encoder-only"),
)


def unmodelled_flags(service: Placed) -> list[str]:
    wishes = service.engine.wishes
    model, stored = wishes.model, wishes.settings.model
    # An override of the cache's shape may mean more to vLLM than we know, so the engine is not held to the plan.
    reshaped = not model.config or (stored is not None and model.caches != stored.caches)
    prefixes = (*UNMODELLED_FLAGS, *["--hf-overrides"] * reshaped, *["--quantization"] * (not model.quantization))
    return [flag for flag in wishes.other_args if flag.startswith(prefixes) and wishes.other_args.is_on(flag)]


def hides_metrics(service: Placed) -> bool:
    return "--disable-log-stats" in service.engine.wishes.other_args


def service_advice(service: Placed) -> Advice:
    yield from _model_advice(service)
    yield from _dtype_advice(service)
    yield from _length_advice(service)
    yield from _cache_advice(service)


def _model_advice(service: Placed) -> Advice:
    wishes = service.engine.wishes
    model = wishes.model
    if not model.cache_exact:
        text = f"The architecture {model.model_type or '(unnamed)'} cannot be sized exactly"
        yield "kv_upper_bound", f"{text}. Its cache is an upper bound, with every layer counted as full attention."
    if unmodelled_flags(service):
        yield "unmodelled_argument", f"The plan's memory and blocks leave out {', '.join(unmodelled_flags(service))}."
    if hides_metrics(service):
        yield "no_metrics", "With --disable-log-stats, status, the alerts and the check of the cache have no figures."
    if model.task == "generate" and wishes.task == "embed" and wishes.traffic.embedding:
        yield "not_an_embedding_model", f"{model.name} was made to generate text, and will serve embeddings instead."


def _dtype_advice(service: Placed) -> Advice:
    host, dtype, wishes = service.engine.host, service.sizing.dtype, service.engine.wishes
    if wishes.sources.get("dtype") == "tuning":
        return  # a measurement outranks the rule
    if dtype == "bfloat16" and host.lacks_arm_bf16:
        text = "This Arm CPU has no BF16 instructions. In bfloat16, a vLLM that was built with them dies of SIGILL"
        yield "arm_without_bf16", f"{text}, and any other is slow. Prefer float16, or build vLLM on this CPU."
    elif dtype == "float16" and host.lacks_arm_bf16:
        return  # these CPUs compute it natively
    elif dtype == "float32" and host.has_bf16:
        yield "slow_dtype", "float32 is the slow dtype on a CPU with native bf16, and doubles weights and KV."
    elif dtype != "float32" and not host.has_bf16:
        if service.engine.try_float32:
            yield "slow_dtype", "The CPU has no native bf16. float32 would be faster, but does not fit."
        elif wishes.get("dtype"):
            yield "slow_dtype", f"The CPU has no native bf16, so {dtype} is slower under load than float32."


def _length_advice(service: Placed) -> Advice:
    traffic, length = service.engine.wishes.traffic, service.sizing.length
    limit = service.engine.wishes.model.max_context
    if not generates(service):
        return
    if traffic.request_tokens == length:
        roomier = round_up(length + 1, 128)
        fix = f"Set vllm_max_model_len to {roomier}." if roomier <= limit else f"{roomier} is beyond this model."
        text = f"Input and output fill all {length} tokens, so the chat template's own tokens will shorten answers."
        yield "exact_fit", f"{text} {fix}"
    elif traffic.longest_request > length:
        text = f"Requests of up to {traffic.longest_request} tokens exceed the length of {length}"
        yield "requests_too_long", f"{text}: long prompts will be rejected, and long answers shortened."


def _cache_advice(service: Placed) -> Advice:
    engine, sizing = service.engine, service.sizing
    definition, block_size = engine.wishes.traffic.definition, sizing.layout.block_size
    if not service.kv_bytes:
        if engine.wishes.settings.kv_cache_space:
            yield "no_kv_cache", "An encoder has no KV cache, so vllm_kv_cache_space does not apply to it."
        return
    if service.kv_bytes < sizing.budget.wanted:
        sizes = f"from {format_size(sizing.budget.wanted)} to {format_size(service.kv_bytes)}"
        yield "kv_shrunk", f"The KV cache of each rank shrank {sizes} to fit."
    if (definition.shared_prefix_tokens or definition.turns > 1) and not engine.prefix_caching:
        yield "prefix_caching_off", "Prefix caching is off, so shared prefixes and earlier turns are computed anew."
    elif 0 < definition.shared_prefix_tokens < block_size:
        text = f"The shared prefix of {definition.shared_prefix_tokens} tokens is shorter than a block of {block_size}"
        yield "prefix_too_short", f"{text}, and only whole blocks are reused, so it can never hit."
    blocks = working_set(engine, sizing.layout, sizing.length, service.layout.parallel)
    if blocks.shared and blocks.blocks_for(1) >= sizing.layout.blocks_in(service.kv_bytes):
        size = format_size(blocks.blocks_for(1) * sizing.layout.block_bytes)
        text = f"The {blocks.prefixes} shared prefixes need {size}"
        yield "prefixes_evicted", f"{text} on each rank, and will evict each other. Raise vllm_kv_cache_space."


def host_advice(request: Request, machine: Machine) -> Advice:
    host = request.host
    idle = [node.id for node in machine.nodes if node.cores and not node.used]
    if idle:
        yield "idle_nodes", f"NUMA node(s) {format_list(idle)} stay idle: no rank was placed there."
    if request.version not in MEASURED_VERSIONS:
        measured = " and ".join(MEASURED_VERSIONS)
        yield "untested_version", f"The sizing rules were checked on vLLM {measured}, not on {request.version}."
    if not release(request.version).is_known:
        text = f"The collection has no facts of vLLM {request.version}, only of {', '.join(known_versions())}"
        yield "unknown_version", f"{text}. Flags and architectures are not checked, so the engine may refuse them."
    if host.cpu_quota and machine.core_allowance < sum(len(node.cores) for node in machine.nodes):
        yield "cpu_quota", f"A CPU quota of {host.cpu_quota:g} limits the services to {machine.core_allowance} core(s)."
    yield from _unused_cpus(host)
    yield from _slow_settings(host)


def _unused_cpus(host: Host) -> Advice:
    nodes = host.numa_nodes or []
    homeless = (host.physical_cores or 0) - sum(len(node.cores) for node in nodes)
    if nodes and homeless > 0:
        yield "cpus_without_node", f"{homeless} core(s) belong to no online NUMA node, and stay idle."
    memoryless = [node.id for node in nodes if node.cores and node.memory_bytes == 0]
    if memoryless:
        yield (
            "cpus_without_memory",
            f"NUMA node(s) {format_list(memoryless)} have CPUs, but no memory that may be used.",
        )
    if host.isolated_cpus:
        yield (
            "isolated_cpus",
            f"The isolated CPUs {format_list(host.isolated_cpus)} are left alone unless you bind to them.",
        )
    elif host.online_cores and host.physical_cores and host.physical_cores < host.online_cores:
        yield "cpuset", f"A cpuset confines services to {host.physical_cores} of {host.online_cores} cores."
    if host.efficiency_cpus:
        yield "efficiency_cores", f"The efficiency CPUs {format_list(host.efficiency_cpus)} would pace the rest."


def _slow_settings(host: Host) -> Advice:
    # With intel_pstate and amd-pstate "powersave" is the ordinary governor, and the energy preference decides.
    if host.governor in ("powersave", "conservative", "userspace") and host.energy_preference != "performance":
        yield "governor", f"The CPU governor is {host.governor}, which costs speed. Set it to performance."
    if host.transparent_huge_pages == "never":
        yield "transparent_huge_pages", "Transparent huge pages are off, which slows passes over the weights."
    if host.huge_pages_bytes:
        yield "huge_pages", f"{format_size(host.huge_pages_bytes)} is reserved as huge pages, which vLLM cannot use."
    if host.isa == "none":
        yield "no_vector_unit", "The CPU has no RVV 1.0, so vLLM would run scalar code, very slowly."
