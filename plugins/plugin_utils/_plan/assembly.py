"""Writes placed services down as the plan's services, instances and node accounts."""

from __future__ import annotations

from pathlib import PurePosixPath

from ...module_utils._base.downloads import USERINFO
from ...module_utils._base.secrets import SECRET_NAME
from ...module_utils._contracts.model import ModelName
from ...module_utils._contracts.plan import FirstTurn, Instance, NodeUse, Rank, Service
from .._base.refusal import Refusal
from .._base.units import GIB, MIB, format_size, round_up
from .._settings.model import Adapter, Model
from .._settings.service import SHARED
from .advice import service_advice
from .engine import Engine, Replica
from .kv_budget import working_set
from .layouts import FRONT_END_FROM_CORES, Seat
from .machine import Machine, os_room
from .placement import Placed
from .ports import Ports
from .shared_cores import cpu_weight
from .sizing import LEAST_REQUESTS, request_limit

# Seconds that a stopping replica gets beyond the time for its requests.
STOP_MARGIN = 30


def assemble_service(engine: Engine, service: Placed, ports: Ports, drain_timeout: int) -> Service:
    setup, sizing, wishes = service.setup, service.sizing, service.wishes
    model, draft = wishes.model, wishes.settings.draft
    names = wishes.wanted.served_names or [model.name if model.source == "hub" else PurePosixPath(model.name).name]
    adapters = wishes.settings.adapters
    for name in adapters.keys() & set(names):
        raise Refusal("conflict", f"{name} names both the model and one of vllm_adapters. Rename the adapter.")
    holds = None
    if service.kv_bytes:
        blocks = working_set(setup, sizing.layout, sizing.length, service.layout.parallel)
        holds = blocks.requests_in(sizing.layout.blocks_in(service.kv_bytes))
    instances = [
        _instance(service, index, seats, list(dict.fromkeys(names)), holds, ports, drain_timeout)
        for index, seats in enumerate(service.layout.instances())
    ]
    tokens = min(wishes.traffic.request_tokens, sizing.length)
    waste = _block_waste(service, tokens)
    _explain_block_size(engine, service, tokens, waste)
    _explain_layout(service)
    _explain_cache(service, holds)
    for code, text in service_advice(service):
        wishes.warn(code, text)
    return Service(
        model=_named(model),
        served_names=list(dict.fromkeys([*names, *sorted(adapters)])),
        engine=engine.name,
        interface=engine.interface(setup.api),
        api=setup.api,
        workload=wishes.traffic.name,
        traffic=FirstTurn(
            input_tokens=wishes.traffic.input_tokens,
            output_tokens=wishes.traffic.output_tokens,
            shared_prefix_tokens=wishes.traffic.definition.shared_prefix_tokens,
            shared_prefixes=wishes.traffic.definition.shared_prefixes,
        ),
        goal=wishes.settings.goal,
        dtype=sizing.dtype,
        weight_format=setup.weight_format(sizing.dtype),
        held_back=setup.held_back or (wishes.held_back and service.sharing == "equally"),
        speculation=setup.speculation,
        draft=_named(draft) if draft else None,
        adapters={name: _named(adapters[name]) for name in sorted(adapters)},
        takes_media=setup.takes_media,
        packages=setup.packages,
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
        reasons=dict(sorted(wishes.reasons.items())),
        instances=instances,
    )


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
    seats: list[Seat],
    names: list[str],
    holds: int | None,
    ports: Ports,
    drain_timeout: int,
) -> Instance:
    setup, sizing, wishes = service.setup, service.sizing, service.wishes
    name = f"{wishes.name}-{index}"
    port = ports.assign(wishes.name, name)
    cpus = sorted(cpu for seat in seats for cpu in seat.compute_cpus)
    requests = request_limit(setup, sizing.shape.replicas, len(cpus))
    if holds and holds < requests and wishes.is_exact("max_num_seqs"):
        if index == 0:
            flag = wishes.spellings["max_num_seqs"]
            wishes.warn("preemptions", f"{flag} is {requests}, but a cache holds {holds} of these requests.")
    elif holds:
        requests = min(requests, holds)
    cache_port = ports.assign(wishes.name, f"{name}.cache") if setup.has_disk_cache else 0
    launch = setup.launch(service, Replica(name, names, port, cache_port, seats, requests, drain_timeout))
    secret = sorted(key for key, value in launch.env.items() if SECRET_NAME.search(key) or USERINFO.search(value))
    peak = service.rank_bytes * len(seats)
    instance = Instance(
        name=name,
        port=port,
        cpus=cpus,
        allowed_cpus=sorted(cpu for seat in seats for core in seat.cores for cpu in core),
        front_end_cores=sum(seat.front_end_cores for seat in seats),
        numa_nodes=sorted({seat.node.id for seat in seats}),
        ranks=[
            Rank(
                numa_node=seat.node.id,
                cpus=seat.compute_cpus,
                weights_bytes=sizing.footprint.weights,
                runtime_bytes=sizing.footprint.runtime_beside(service.kv_bytes),
            )
            for seat in seats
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
    if wishes.settings.cores == SHARED:
        instance["cpu_weight"] = cpu_weight(wishes)
    if launch.disk_cache:
        instance["disk_cache"] = launch.disk_cache
    return instance


def _memory_limit(peak: int) -> int:
    """The unit's limit stops a runaway, so it leaves room for the estimate to be wrong."""
    return round_up(peak + max(GIB, peak * 15 // 100), MIB)


def _block_waste(service: Placed, tokens: int) -> int:
    """The unused end of a request's last block: half a block on average, where lengths vary."""
    block_size = service.sizing.layout.block_size
    if not service.kv_bytes:
        return 0
    return block_size // 2 if service.wishes.traffic.definition.variability else -tokens % block_size


def _explain_block_size(engine: Engine, service: Placed, tokens: int, waste: int) -> None:
    wishes, size = service.wishes, service.sizing.layout.block_size
    wanted = wishes.wanted.block_size
    cost = (
        f"A request of {tokens} tokens wastes {waste} ({waste / (tokens + waste):.1%}), and none more than {size - 1}."
    )
    if wanted == size:
        wishes.explain("block_size", wishes.sources["block_size"], f"Set by {wishes.origin('block_size')}. {cost}")
    elif not wanted and size == engine.default_block_size:
        wishes.explain("block_size", "rule", f"The CPU attention kernels are made for {size}. {cost}")
    else:
        forced = f"{engine.title} forces a block size of {size} for this model on this CPU"
        if wishes.sources.get("block_size") == "variable":
            raise Refusal("block_size", f"vllm_block_size is {wanted}, but {forced}.", [{"block_size": size}])
        if wanted:
            wishes.warn("block_size_forced", f"{forced}, in place of the {wanted} from {wishes.origin('block_size')}.")
        wishes.explain("block_size", "model", f"{forced}. {cost}")


def _explain_layout(service: Placed) -> None:
    wishes, shape = service.wishes, service.sizing.shape
    if wishes.wanted.replicas:
        wishes.credit("replicas")
    else:
        wishes.explain(
            "replicas", "rule", f"{shape.replicas}: a rank for each NUMA node that has cores and room for it."
        )
    if wishes.wanted.tensor_parallel_size:
        wishes.credit("tensor_parallel_size")
    elif wishes.settings.goal == "latency":
        wishes.explain("tensor_parallel_size", "rule", "For latency, one request uses as many nodes as it can.")
    else:
        wishes.explain("tensor_parallel_size", "rule", f"{shape.parallel} is the smallest size that fits a node.")
    rule = f"One thread for each physical core; a rank with {FRONT_END_FROM_CORES} or more leaves one to the front end."
    if wishes.wanted.binding:
        wishes.credit("binding", "cores")
    elif wishes.wanted.front_end_cores is not None:
        wishes.credit("front_end_cores", "cores")
    elif wishes.settings.cores == SHARED:
        wishes.explain(
            "cores", "variable", f"It takes turns on the shared cores, with the weight {cpu_weight(wishes)}."
        )
    elif wishes.settings.cores:
        wishes.explain("cores", "variable", f"vllm_cores is {wishes.settings.cores}. {rule}")
    elif service.sharing == "by work":
        wishes.explain("cores", "rule", f"Services share the cores by the work that is predicted for them. {rule}")
    else:
        wishes.explain("cores", "rule", rule)


def _explain_cache(service: Placed, holds: int | None) -> None:
    wishes, sizing = service.wishes, service.sizing
    shrunk = (
        f" Shrunk to {format_size(service.kv_bytes)} on each rank to fit."
        if service.kv_bytes < sizing.budget.wanted
        else ""
    )
    wishes.explain("kv_cache_space", sizing.budget.source, sizing.budget.text + shrunk)
    if wishes.wanted.max_num_seqs:
        wishes.credit("max_num_seqs", "max_requests")
    else:
        limit = (
            "its share of vllm_concurrency" if wishes.settings.concurrency else f"its cores, at least {LEAST_REQUESTS}"
        )
        cache = f"; at most the {holds} that its cache holds" if holds else ""
        wishes.explain("max_requests", "rule", f"For each instance: {limit}{cache}.")
    estimate = ", estimated from config.json" if wishes.model.weights_estimated else ""
    weight_format, runtime = (
        service.setup.weight_format(sizing.dtype),
        sizing.footprint.runtime_beside(service.kv_bytes),
    )
    stored_in = sizing.dtype if weight_format == "native" else weight_format
    loading = ", with room to load the weights" if runtime > sizing.footprint.runtime else ""
    wishes.explain(
        "memory",
        "model",
        f"Each rank: weights {format_size(sizing.footprint.weights)} in {stored_in}{estimate}, KV cache "
        f"{format_size(service.kv_bytes)}, runtime and activations {format_size(runtime)}{loading}.",
    )
