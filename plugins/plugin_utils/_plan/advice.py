"""Warnings: what is allowed, but costs speed, memory or answers."""

from __future__ import annotations

from ...module_utils._base.cpulist import format_list
from .._base.units import format_size, round_up
from .._settings.host import Host
from .._settings.service import Request
from .._settings.workloads import AGENT
from .engine import Advice, Engine
from .machine import Machine
from .memory.kv_budget import working_set
from .placement import Placed


def service_advice(service: Placed) -> Advice:
    yield from _model_advice(service)
    yield from service.setup.advice(service)
    yield from _length_advice(service)
    yield from _cache_advice(service)


def _model_advice(service: Placed) -> Advice:
    resolved = service.resolved
    model = resolved.model
    if resolved.traffic.name == AGENT and not service.setup.parsers.tools:
        text = f"{model.name} is served without a tool parser, so an agent's requests will be refused."
        yield "no_tool_parser", f"{text} Choose a model that calls tools, or name its parser in vllm_tool_parser."
    if not model.cache_exact:
        text = f"The architecture {model.model_type or '(unnamed)'} cannot be sized exactly"
        yield "kv_upper_bound", f"{text}. Its cache is an upper bound, with no attention layer held to a window."


def _length_advice(service: Placed) -> Advice:
    traffic, length = service.resolved.traffic, service.sizing.length
    limit = service.resolved.model.max_context
    if service.resolved.task != "generate":
        return
    if traffic.request_tokens == length and traffic.is_plain_preset and not service.resolved.requested.max_model_len:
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
    setup, sizing = service.setup, service.sizing
    definition, block_size = setup.resolved.traffic.definition, sizing.layout.block_size
    if not service.kv_bytes:
        if setup.resolved.settings.kv_cache_space:
            yield "no_kv_cache", "An encoder has no KV cache, so vllm_kv_cache_space does not apply to it."
        return
    if service.kv_bytes < sizing.budget.wanted:
        sizes = f"from {format_size(sizing.budget.wanted)} to {format_size(service.kv_bytes)}"
        yield "kv_shrunk", f"The KV cache of each rank shrank {sizes} to fit."
    if (definition.shared_prefix_tokens or definition.turns > 1) and not setup.prefix_caching:
        yield "prefix_caching_off", "Prefix caching is off, so shared prefixes and earlier turns are computed anew."
    elif 0 < definition.shared_prefix_tokens < block_size:
        text = f"The shared prefix of {definition.shared_prefix_tokens} tokens is shorter than a block of {block_size}"
        yield "prefix_too_short", f"{text}, and only whole blocks are reused, so it can never hit."
    blocks = working_set(setup, sizing.layout, sizing.length, service.layout.parallel)
    if blocks.shared and blocks.blocks_for(1) >= sizing.layout.blocks_in(service.kv_bytes):
        size = format_size(blocks.blocks_for(1) * sizing.layout.block_bytes)
        text = f"The {blocks.prefixes} shared prefixes need {size}"
        yield "prefixes_evicted", f"{text} on each rank, and will evict each other. Raise vllm_kv_cache_space."


def host_advice(engines: list[Engine], request: Request, machine: Machine) -> Advice:
    host = request.host
    idle = [node.id for node in machine.nodes if len(node.cores) > len(node.reserved_cores) and not node.used]
    if idle:
        yield "idle_nodes", f"NUMA node(s) {format_list(idle)} stay idle: no rank was placed there."
    for engine in engines:
        yield from engine.version_advice(request.version)
    if host.cpu_quota and machine.core_allowance < sum(len(node.cores) for node in machine.nodes):
        yield "cpu_quota", f"A CPU quota of {host.cpu_quota:g} limits the services to {machine.core_allowance} core(s)."
    yield from _unused_cpus(host)
    yield from _slow_settings(host, engines[0].title if engines else "an engine")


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


def _slow_settings(host: Host, engine: str) -> Advice:
    # With intel_pstate and amd-pstate "powersave" is the ordinary governor, and the energy preference decides.
    if host.governor in ("powersave", "conservative", "userspace") and host.energy_preference != "performance":
        yield "governor", f"The CPU governor is {host.governor}, which costs speed. Set it to performance."
    if host.transparent_huge_pages == "never":
        yield "transparent_huge_pages", "Transparent huge pages are off, which slows passes over the weights."
    if host.huge_pages_bytes:
        yield (
            "huge_pages",
            f"{format_size(host.huge_pages_bytes)} is reserved as huge pages, which {engine} cannot use.",
        )
    if host.isa == "none":
        yield "no_vector_unit", f"The CPU has no RVV 1.0, so {engine} would run scalar code, very slowly."
