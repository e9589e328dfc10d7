"""Writes placed services down as the plan's services, instances and node accounts."""

from __future__ import annotations

from pathlib import PurePosixPath
from typing import Literal

from ...module_utils._contracts.model import ModelName
from ...module_utils._contracts.plan import FirstTurn, Instance, NodeUse, Rank, Service
from .._base.refusal import Refusal
from .._base.units import ceil_div, format_size, round_up
from .._engines.vllm import command, memory
from .._engines.vllm.engine import BLOCK_SIZE
from .._engines.vllm.kv_layout import NULL_BLOCKS
from .advice import hides_metrics, service_advice, unmodelled_flags
from .kv_budget import working_set
from .layouts import FRONT_END_FROM_CORES, Seat
from .machine import Machine
from .placement import Placed
from .ports import Ports
from .sizing import LEAST_REQUESTS, request_limit

# Operations a second on one core, well under what was measured, for the engine's limit on one step.
SLOW_CORE_RATE = {True: 20e9, False: 5e9}
ENGINE_STEP_TIMEOUT = 300
STOP_MARGIN = 30


def assemble_service(service: Placed, ports: Ports, drain_timeout: int) -> Service:
    engine, sizing, wishes = service.engine, service.sizing, service.engine.wishes
    model = wishes.model
    names = wishes.get("served_names") or [model.name if model.source == "hub" else PurePosixPath(model.name).name]
    holds = None
    if service.kv_bytes:
        blocks = working_set(engine, sizing.layout, sizing.length, service.layout.parallel)
        holds = blocks.requests_in(sizing.layout.blocks_in(service.kv_bytes))
    instances = [
        _instance(service, index, seats, list(dict.fromkeys(names)), holds, ports, drain_timeout)
        for index, seats in enumerate(service.layout.instances())
    ]
    tokens = min(wishes.traffic.request_tokens, sizing.length)
    waste = _block_waste(service, tokens)
    _explain_block_size(service, tokens, waste)
    _explain_layout(service)
    if sizing.one_process:
        wishes.explain(
            "processes", "rule", "No core is left to the front end, so the scheduler runs inside the worker."
        )
    _explain_cache(service, holds)
    for code, text in service_advice(service):
        wishes.warn(code, text)
    return Service(
        model=ModelName(name=model.name, source=model.source, revision=model.revision),
        served_names=list(dict.fromkeys(names)),
        api=_api(service),
        workload=wishes.traffic.name,
        traffic=FirstTurn(
            input_tokens=wishes.traffic.input_tokens,
            output_tokens=wishes.traffic.output_tokens,
            shared_prefix_tokens=wishes.traffic.definition.shared_prefix_tokens,
            shared_prefixes=wishes.traffic.definition.shared_prefixes,
        ),
        goal=wishes.settings.goal,
        dtype=sizing.dtype,
        kv_cache_dtype=engine.kv_cache_dtype,
        max_model_len=sizing.length,
        block_size=sizing.layout.block_size,
        prefix_caching=engine.prefix_caching,
        enforce_eager=engine.eager,
        tensor_parallel_size=service.layout.parallel,
        request_tokens=tokens,
        block_waste_tokens=waste,
        longest_request_blocks=max(0, sizing.layout.blocks_in(sizing.floor) - NULL_BLOCKS),
        kv_capacity_requests=holds and holds * len(instances),
        kv_exact=model.cache_exact and not unmodelled_flags(service) and not hides_metrics(service),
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
            os_bytes=min(node.memory, memory.os_room(node.memory)),
            free_bytes=max(0, node.free),
        )
        for node in machine.nodes
    ]


def _instance(
    service: Placed,
    index: int,
    seats: list[Seat],
    names: list[str],
    holds: int | None,
    ports: Ports,
    drain_timeout: int,
) -> Instance:
    engine, sizing, wishes = service.engine, service.sizing, service.engine.wishes
    name = f"{wishes.name}-{index}"
    port = ports.assign(wishes.name, name)
    cpus = sorted(cpu for seat in seats for cpu in seat.compute_cpus)
    requests = request_limit(engine, sizing.shape.replicas, len(cpus))
    if holds and holds < requests and wishes.is_exact("max_num_seqs"):
        if index == 0:
            wishes.warn("preemptions", f"--max-num-seqs is {requests}, but a cache holds {holds} of these requests.")
    elif holds:
        requests = min(requests, holds)
    step_timeout = _step_timeout(service, len(cpus))
    env, secret_env = command.environment(service, seats, step_timeout)
    peak = service.rank_bytes * len(seats)
    return Instance(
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
                runtime_bytes=sizing.footprint.runtime,
            )
            for seat in seats
        ],
        kv_cache_bytes=service.kv_bytes,
        kv_blocks=sizing.layout.blocks_in(service.kv_bytes),
        max_requests=requests,
        memory_bytes=peak,
        memory_limit_bytes=memory.memory_limit(peak),
        shared_memory_bytes=memory.shared_memory(len(seats), len(cpus)),
        # A long prompt takes several steps before its first token.
        longest_silence_seconds=step_timeout
        * (1 + ceil_div(sizing.length, engine.batch_tokens(sizing.length, len(seats)))),
        stop_timeout_seconds=drain_timeout + STOP_MARGIN,
        args=command.arguments(service, names, port, requests, drain_timeout),
        env=env,
        secret_env=secret_env,
    )


def _api(service: Placed) -> Literal["chat", "completion", "embedding", "classify"]:
    wishes = service.engine.wishes
    if not command.generates(service):
        return "classify" if wishes.task == "classify" else "embedding"
    return "chat" if wishes.model.chat_template or "--chat-template" in wishes.other_args else "completion"


def _step_timeout(service: Placed, threads: int) -> int:
    """vLLM kills a worker whose step outlasts this, and one full prefill on a slow CPU can outlast its default."""
    engine = service.engine
    chosen = engine.wishes.other_env.get("VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS", "")
    if chosen.isdecimal():
        return int(chosen)
    operations = (
        2 * engine.wishes.model.parameters * engine.batch_tokens(service.sizing.length, service.layout.parallel)
    )
    rate = SLOW_CORE_RATE[engine.host.has_bf16 or service.sizing.dtype == "float32"] * threads
    return max(ENGINE_STEP_TIMEOUT, round_up(int(operations / rate), 60))


def _block_waste(service: Placed, tokens: int) -> int:
    """The unused end of a request's last block: half a block on average, where lengths vary."""
    block_size = service.sizing.layout.block_size
    if not service.kv_bytes:
        return 0
    return block_size // 2 if service.engine.wishes.traffic.definition.variability else -tokens % block_size


def _explain_block_size(service: Placed, tokens: int, waste: int) -> None:
    wishes, size = service.engine.wishes, service.sizing.layout.block_size
    wanted = wishes.get("block_size")
    cost = (
        f"A request of {tokens} tokens wastes {waste} ({waste / (tokens + waste):.1%}), and none more than {size - 1}."
    )
    if wanted == size:
        wishes.explain("block_size", wishes.sources["block_size"], f"Set by {wishes.origin('block_size')}. {cost}")
    elif not wanted and size == BLOCK_SIZE:
        wishes.explain("block_size", "rule", f"The CPU attention kernels are made for {size}. {cost}")
    else:
        forced = f"vLLM forces a block size of {size} for this model on this CPU"
        if wishes.sources.get("block_size") == "variable":
            raise Refusal("block_size", f"vllm_block_size is {wanted}, but {forced}.", [{"block_size": size}])
        if wanted:
            wishes.warn("block_size_forced", f"{forced}, in place of the {wanted} from {wishes.origin('block_size')}.")
        wishes.explain("block_size", "model", f"{forced}. {cost}")


def _explain_layout(service: Placed) -> None:
    wishes, shape = service.engine.wishes, service.sizing.shape
    if wishes.get("replicas"):
        wishes.obey("replicas")
    else:
        wishes.explain(
            "replicas", "rule", f"{shape.replicas}: a rank for each NUMA node that has cores and room for it."
        )
    if wishes.get("tensor_parallel_size"):
        wishes.obey("tensor_parallel_size")
    elif wishes.settings.goal == "latency":
        wishes.explain("tensor_parallel_size", "rule", "For latency, one request uses as many nodes as it can.")
    else:
        wishes.explain("tensor_parallel_size", "rule", f"{shape.parallel} is the smallest size that fits a node.")
    rule = f"One thread for each physical core; a rank with {FRONT_END_FROM_CORES} or more leaves one to the front end."
    if wishes.get("binding"):
        wishes.obey("binding", "cores")
    elif wishes.get("front_end_cores") is not None:
        wishes.obey("front_end_cores", "cores")
    elif wishes.settings.cores:
        wishes.explain("cores", "variable", f"vllm_cores is {wishes.settings.cores}. {rule}")
    else:
        wishes.explain("cores", "rule", rule)


def _explain_cache(service: Placed, holds: int | None) -> None:
    wishes, sizing = service.engine.wishes, service.sizing
    shrunk = (
        f" Shrunk to {format_size(service.kv_bytes)} on each rank to fit."
        if service.kv_bytes < sizing.budget.wanted
        else ""
    )
    wishes.explain("kv_cache_space", sizing.budget.source, sizing.budget.text + shrunk)
    if wishes.get("max_num_seqs"):
        wishes.obey("max_num_seqs", "max_requests")
    else:
        limit = (
            "its share of vllm_concurrency" if wishes.settings.concurrency else f"its cores, at least {LEAST_REQUESTS}"
        )
        cache = f"; at most the {holds} that its cache holds" if holds else ""
        wishes.explain("max_requests", "rule", f"For each instance: {limit}{cache}.")
    estimate = ", estimated from config.json" if wishes.model.weights_estimated else ""
    wishes.explain(
        "memory",
        "model",
        f"Each rank: weights {format_size(sizing.footprint.weights)} in {sizing.dtype}{estimate}, KV cache "
        f"{format_size(service.kv_bytes)}, runtime and activations {format_size(sizing.footprint.runtime)}.",
    )
