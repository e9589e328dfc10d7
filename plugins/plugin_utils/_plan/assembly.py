"""Writes placed services down as the plan's services, instances and node accounts."""

from __future__ import annotations

import re
from collections.abc import Container
from pathlib import PurePosixPath

from ...module_utils._base.secrets import SECRET_NAME, SECRET_TEXT
from ...module_utils._contracts.model import ModelName
from ...module_utils._contracts.plan import FirstTurn, Instance, NodeUse, Rank, Service
from .._base.refusal import Refusal
from .._base.units import GIB, MIB, format_size, round_up
from .._settings.model import Adapter, Model
from .._settings.service import SHARED
from .advice import service_advice
from .allocation import RankPlacement
from .engine import Engine, Replica
from .layouts import FRONT_END_FROM_CORES
from .machine import Machine, os_room
from .memory.kv_budget import working_set
from .memory.sizing import LEAST_REQUESTS, request_limit
from .placement import Placed
from .ports import Ports
from .shared_cores import cpu_weight

# Seconds that a stopping replica gets beyond the time for its requests.
STOP_MARGIN = 30
# The settings of engines, of numerical libraries and of the system, whose values may stand in a plan.
HARMLESS = re.compile(
    r"(VLLM|OMP|KMP|GOMP|MKL|DNNL|ONEDNN|TCMALLOC|MALLOC|TORCH|TORCHINDUCTOR|PYTORCH|TOKENIZERS|LD|LC)_\w+"
    r"|HF_(HOME|HUB_CACHE|HUB_OFFLINE)|PYTHONPATH|PATH|LANG|TZ"
)


def assemble_service(engine: Engine, service: Placed, ports: Ports, drain_timeout: int) -> Service:
    setup, sizing, resolved = service.setup, service.sizing, service.resolved
    model, draft = resolved.model, resolved.settings.draft
    names = resolved.requested.served_names or [model.name if model.source == "hub" else PurePosixPath(model.name).name]
    adapters = resolved.settings.adapters
    for name in adapters.keys() & set(names):
        raise Refusal("conflict", f"{name} names both the model and one of vllm_adapters. Rename the adapter.")
    holds = None
    if service.kv_bytes:
        blocks = working_set(setup, sizing.layout, sizing.length, service.layout.parallel)
        holds = blocks.requests_in(sizing.layout.blocks_in(service.kv_bytes))
    instances = [
        _instance(service, index, placements, list(dict.fromkeys(names)), holds, ports, drain_timeout)
        for index, placements in enumerate(service.layout.instances())
    ]
    tokens = min(resolved.traffic.request_tokens, sizing.length)
    waste = _block_waste(service, tokens)
    _explain_block_size(engine, service, tokens, waste)
    _explain_layout(service)
    _explain_cache(service, holds)
    for code, text in service_advice(service):
        resolved.warn(code, text)
    assembled = Service(
        model=_named(model),
        served_names=list(dict.fromkeys([*names, *sorted(adapters)])),
        engine=engine.name,
        interface=engine.interface(setup.api),
        api=setup.api,
        workload=resolved.traffic.name,
        traffic=FirstTurn(
            input_tokens=resolved.traffic.input_tokens,
            output_tokens=resolved.traffic.output_tokens,
            shared_prefix_tokens=resolved.traffic.definition.shared_prefix_tokens,
            shared_prefixes=resolved.traffic.definition.shared_prefixes,
        ),
        goal=resolved.settings.goal,
        dtype=sizing.dtype,
        weight_format=setup.weight_format(sizing.dtype),
        speculation=setup.speculation,
        draft=_named(draft) if draft else None,
        adapters={name: _named(adapters[name]) for name in sorted(adapters)},
        takes_media=setup.takes_media,
        packages=setup.packages,
        tool_parser=setup.parsers.tools,
        reasoning_parser=setup.parsers.reasoning,
        kv_cache_dtype=setup.kv_cache_dtype,
        max_model_len=sizing.length,
        block_size=sizing.layout.block_size,
        prefix_caching=setup.prefix_caching,
        enforce_eager=setup.eager,
        tensor_parallel_size=service.layout.parallel,
        request_tokens=tokens,
        block_waste_tokens=waste,
        longest_request_blocks=max(0, sizing.layout.blocks_in(sizing.floor) - sizing.layout.reserved_blocks),
        kv_capacity_requests=holds and holds * len(instances),
        kv_exact=setup.cache_is_exact,
        reasons=dict(sorted(resolved.reasons.items())),
        instances=instances,
    )
    if resolved.settings.traffic_share is not None:
        if setup.api == "embedding":
            text = "vllm_traffic_share is set for an embedding model, whose vectors would mix with another's."
            raise Refusal("embedding_change", f"{text} Serve it under a name of its own.", [{"traffic_share": None}])
        assembled["traffic_share"] = resolved.settings.traffic_share
    return assembled


def node_accounts(machine: Machine, services: dict[str, Service]) -> list[NodeUse]:
    ranks = [
        (instance, rank)
        for service in services.values()
        for instance in service["instances"]
        for rank in instance["ranks"]
    ]
    return [
        NodeUse(
            id=node.id,
            cores=node.cores,
            memory_bytes=node.memory,
            weights_bytes=sum(rank["weights_bytes"] for _, rank in ranks if rank["numa_node"] == node.id),
            kv_cache_bytes=sum(instance["kv_cache_bytes"] for instance, rank in ranks if rank["numa_node"] == node.id),
            runtime_bytes=sum(rank["runtime_bytes"] for _, rank in ranks if rank["numa_node"] == node.id),
            os_bytes=min(node.memory, os_room(node.memory)),
            reserved_bytes=node.reserved_bytes,
            reserved_cores=node.reserved_cores,
            free_bytes=max(0, node.free),
        )
        for node in machine.nodes
    ]


def _named(model: Model | Adapter) -> ModelName:
    return ModelName(name=model.name, source=model.source, revision=model.revision)


def _instance(
    service: Placed,
    index: int,
    placements: list[RankPlacement],
    names: list[str],
    holds: int | None,
    ports: Ports,
    drain_timeout: int,
) -> Instance:
    setup, sizing, resolved = service.setup, service.sizing, service.resolved
    name = f"{resolved.name}-{index}"
    port = ports.assign(resolved.name, name)
    cpus = sorted(cpu for placement in placements for cpu in placement.compute_cpus)
    requests = request_limit(setup, sizing.shape.replicas, len(cpus))
    if holds and holds < requests and resolved.is_exact("max_num_seqs"):
        if index == 0:
            flag = resolved.spellings["max_num_seqs"]
            resolved.warn("preemptions", f"{flag} is {requests}, but a cache holds {holds} of these requests.")
    elif holds:
        requests = min(requests, holds)
    cache_port = ports.assign(resolved.name, f"{name}.cache") if setup.has_disk_cache else 0
    launch = setup.launch(service, Replica(name, names, port, cache_port, placements, requests, drain_timeout))
    secret = sorted(key for key, value in launch.env.items() if _is_private(key, value, resolved.settings.extra_env))
    peak = service.rank_bytes * len(placements)
    instance = Instance(
        name=name,
        port=port,
        cpus=cpus,
        allowed_cpus=sorted(cpu for placement in placements for core in placement.cores for cpu in core),
        front_end_cores=sum(placement.front_end_cores for placement in placements),
        numa_nodes=sorted({placement.node.id for placement in placements}),
        ranks=[
            Rank(
                numa_node=placement.node.id,
                cpus=placement.compute_cpus,
                weights_bytes=sizing.footprint.weights,
                runtime_bytes=sizing.footprint.runtime_beside(service.kv_bytes),
            )
            for placement in placements
        ],
        kv_cache_bytes=service.kv_bytes,
        kv_blocks=sizing.layout.blocks_in(service.kv_bytes),
        max_requests=requests,
        memory_bytes=peak,
        memory_limit_bytes=_memory_limit(peak),
        shared_memory_bytes=launch.shared_memory_bytes,
        longest_silence_seconds=launch.longest_silence_seconds,
        stop_timeout_seconds=drain_timeout + STOP_MARGIN,
        args=launch.args,
        env={key: value for key, value in sorted(launch.env.items()) if key not in secret},
        secret_env=secret,
    )
    if resolved.settings.cores == SHARED:
        instance["cpu_weight"] = cpu_weight(resolved)
    if launch.disk_cache:
        instance["disk_cache"] = launch.disk_cache
    return instance


def _is_private(name: str, value: str, given: Container[str]) -> bool:
    """``given`` has the names that come from the operator, whose values may be anything."""
    is_unknown = name in given and ("://" in value or not HARMLESS.fullmatch(name))
    return is_unknown or bool(SECRET_NAME.search(name) or SECRET_TEXT.search(value))


def _memory_limit(peak: int) -> int:
    """The unit's limit stops a runaway, so it leaves room for the estimate to be wrong."""
    return round_up(peak + max(GIB, peak * 15 // 100), MIB)


def _block_waste(service: Placed, tokens: int) -> int:
    """The unused end of a request's last block: half a block on average, where lengths vary."""
    block_size = service.sizing.layout.block_size
    if not service.kv_bytes:
        return 0
    return block_size // 2 if service.resolved.traffic.definition.variability else -tokens % block_size


def _explain_block_size(engine: Engine, service: Placed, tokens: int, waste: int) -> None:
    resolved, size = service.resolved, service.sizing.layout.block_size
    wanted = resolved.requested.block_size
    cost = (
        f"A request of {tokens} tokens wastes {waste} ({waste / (tokens + waste):.1%}), and none more than {size - 1}."
    )
    if wanted == size:
        resolved.explain(
            "block_size", resolved.sources["block_size"], f"Set by {resolved.origin('block_size')}. {cost}"
        )
    elif not wanted and size == engine.default_block_size:
        resolved.explain("block_size", "rule", f"The CPU attention kernels are made for {size}. {cost}")
    else:
        forced = f"{engine.title} forces a block size of {size} for this model on this CPU"
        if resolved.sources.get("block_size") == "variable":
            raise Refusal("block_size", f"vllm_block_size is {wanted}, but {forced}.", [{"block_size": size}])
        if wanted:
            resolved.warn(
                "block_size_forced", f"{forced}, in place of the {wanted} from {resolved.origin('block_size')}."
            )
        resolved.explain("block_size", "model", f"{forced}. {cost}")


def _explain_layout(service: Placed) -> None:
    resolved, shape = service.resolved, service.sizing.shape
    if resolved.requested.replicas:
        resolved.credit("replicas")
    else:
        resolved.explain(
            "replicas", "rule", f"{shape.replicas}: a rank for each NUMA node that has cores and room for it."
        )
    if resolved.requested.tensor_parallel_size:
        resolved.credit("tensor_parallel_size")
    elif resolved.settings.goal == "latency":
        resolved.explain("tensor_parallel_size", "rule", "For latency, one request uses as many nodes as it can.")
    else:
        resolved.explain("tensor_parallel_size", "rule", f"{shape.parallel} is the smallest size that fits a node.")
    rule = f"One thread for each physical core; a rank with {FRONT_END_FROM_CORES} or more leaves one to the front end."
    if resolved.requested.binding:
        resolved.credit("binding", "cores")
    elif resolved.requested.front_end_cores is not None:
        resolved.credit("front_end_cores", "cores")
    elif resolved.settings.cores == SHARED:
        resolved.explain(
            "cores", "variable", f"It takes turns on the shared cores, with the weight {cpu_weight(resolved)}."
        )
    elif resolved.settings.cores:
        resolved.explain("cores", "variable", f"vllm_cores is {resolved.settings.cores}. {rule}")
    elif service.shares_by_work:
        resolved.explain("cores", "rule", f"Services share the cores by the work that is predicted for them. {rule}")
    else:
        resolved.explain("cores", "rule", rule)


def _explain_cache(service: Placed, holds: int | None) -> None:
    resolved, sizing = service.resolved, service.sizing
    shrunk = (
        f" Shrunk to {format_size(service.kv_bytes)} on each rank to fit."
        if service.kv_bytes < sizing.budget.wanted
        else ""
    )
    resolved.explain("kv_cache_space", sizing.budget.source, sizing.budget.text + shrunk)
    if resolved.requested.max_num_seqs:
        resolved.credit("max_num_seqs", "max_requests")
    else:
        limit = (
            "its share of vllm_concurrency"
            if resolved.settings.concurrency
            else f"its cores, at least {LEAST_REQUESTS}"
        )
        cache = f"; at most the {holds} that its cache holds" if holds else ""
        resolved.explain("max_requests", "rule", f"For each instance: {limit}{cache}.")
    estimate = ", estimated from config.json" if resolved.model.weights_estimated else ""
    weight_format, runtime = (
        service.setup.weight_format(sizing.dtype),
        sizing.footprint.runtime_beside(service.kv_bytes),
    )
    stored_in = sizing.dtype if weight_format == "native" else weight_format
    loading = ", with room to load the weights" if runtime > sizing.footprint.runtime else ""
    resolved.explain(
        "memory",
        "model",
        f"Each rank: weights {format_size(sizing.footprint.weights)} in {stored_in}{estimate}, KV cache "
        f"{format_size(service.kv_bytes)}, runtime and activations {format_size(runtime)}{loading}.",
    )
