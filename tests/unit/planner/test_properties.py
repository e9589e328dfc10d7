"""What holds for every host, model and setting."""

import copy

from hypothesis import given
from hypothesis import strategies as st

from lab import shapes
from support.planning import EIGHT_B, ENCODER, GIB, SEVENTY_B, SMALL, Refusal, host, model, plan_host

LAYOUTS = (shapes.ONE_B, shapes.INTERLEAVED, shapes.LATENT, shapes.LINEAR_HYBRID, shapes.UNEQUAL_PAGES)
MODELS = [SMALL, EIGHT_B, SEVENTY_B, ENCODER, *map(model, LAYOUTS)]
CHOICES = {
    "workload": st.sampled_from(["chat", "rag", "code", "long_context", "embedding"]),
    "concurrency": st.integers(1, 400),
    "kv_cache_space": st.sampled_from(["100MiB", 1, 2.5, 16, 90]),
    "max_model_len": st.sampled_from([256, 5000, 131072, "auto"]),
    "block_size": st.sampled_from([32, 100, 128, 256]),
    "dtype": st.sampled_from(["bfloat16", "float32"]),
    "kv_cache_dtype": st.just("fp8"),
    "prefix_caching": st.booleans(),
    "cores": st.integers(1, 40),
    "replicas": st.integers(1, 5),
    "tensor_parallel_size": st.integers(1, 4),
    "goal": st.just("latency"),
    "extra_args": st.sampled_from([["--max-num-seqs", "8"], ["--dtype=bfloat16"], ["--shutdown_timeout=9"]]),
}


@st.composite
def hosts(draw):
    nodes = draw(st.integers(1, 6))
    sizes = [draw(st.sampled_from([0, 4, 15, 31, 62, 126, 251])) * GIB for _ in range(nodes)]
    limit = draw(st.sampled_from([1, 1, 0.4]))
    isa = draw(st.sampled_from(["amx", "avx512", "avx2", "neon", "sve", "rvv"]))
    facts = host(max(4, limit * sum(sizes) / GIB), draw(st.integers(1, 96)), isa, nodes)
    for node, size in zip(facts["numa_nodes"], sizes, strict=True):
        node["memory_bytes"] = size
    return facts | {"cpu_quota": draw(st.sampled_from([None, None, None, 6.5]))}


@st.composite
def settings(draw):
    keys = draw(st.sets(st.sampled_from(sorted(CHOICES)), max_size=3))
    return {"model": draw(st.sampled_from(MODELS)), **{key: draw(CHOICES[key]) for key in sorted(keys)}}


@st.composite
def requests(draw):
    if draw(st.integers(0, 2)):
        return {"host": draw(hosts()), **draw(settings())}
    names = "abc"[: draw(st.integers(2, 3))]
    return {"host": draw(hosts()), "services": {name: draw(settings()) | {"served_names": [name]} for name in names}}


def outcome(options):
    try:
        return plan_host(options)
    except Refusal as refusal:
        return refusal


def instances_of(options):
    result = outcome(options)
    services = [] if isinstance(result, Refusal) else result.services.values()
    return [instance for service in services for instance in service.instances]


@given(requests())
def test_an_accepted_plan_fits_every_node_and_the_host(options):
    used = {}
    for instance in instances_of(options):
        for rank in instance.ranks:
            used[rank.numa_node] = (
                used.get(rank.numa_node, 0) + rank.weights_bytes + rank.runtime_bytes + instance.kv_cache_bytes
            )
    sizes = {node["id"]: node["memory_bytes"] for node in options["host"]["numa_nodes"]}
    total = options["host"]["memory_bytes"]
    for need, size in [(sum(used.values()), total), *((need, min(total, sizes[node])) for node, need in used.items())]:
        assert need + max(GIB, size // 20) <= size


@given(requests())
def test_cpu_lists_are_disjoint_and_allowed(options):
    instances = instances_of(options)
    allowed = [cpu for instance in instances for cpu in instance.allowed_cpus]
    assert len(allowed) == len(set(allowed))
    core_of = {cpu: core[0] for node in options["host"]["numa_nodes"] for core in node["cores"] for cpu in core}
    computing = [core_of[cpu] for instance in instances for rank in instance.ranks for cpu in rank.cpus]
    assert len(set(computing)) == len(computing) <= (options["host"]["cpu_quota"] or len(core_of))
    assert all(instance.cpus and set(instance.cpus) <= set(instance.allowed_cpus) for instance in instances)
    assert len({instance.port for instance in instances}) == len(instances)


@given(requests())
def test_no_flag_appears_twice_and_the_cache_is_sized_one_way(options):
    for instance in instances_of(options):
        flags = [word.partition("=")[0].replace("--no-", "--") for word in instance.args if word.startswith("--")]
        assert len(flags) == len(set(flags))
        ways = ("--kv-cache-memory-bytes" in flags) + ("VLLM_CPU_KVCACHE_SPACE" in instance.env)
        assert ways == bool(instance.kv_blocks)


@given(hosts(), settings())
def test_exact_values_are_obeyed_or_refused(machine, chosen):
    result = outcome({"host": machine, **chosen})
    if not isinstance(result, Refusal):
        service = result.services["default"]
        found = service | {
            "replicas": len(service.instances),
            "cores": sum(len(instance.allowed_cpus) for instance in service.instances) // 2,
        }
        for key in chosen.keys() & {
            "max_model_len",
            "block_size",
            "dtype",
            "cores",
            "replicas",
            "tensor_parallel_size",
        }:
            assert chosen[key] in (found[key], "auto")


@given(requests())
def test_each_suggestion_is_itself_accepted(options):
    for suggestion in getattr(outcome(options), "suggestions", []):
        assert plan_host(options | suggestion).services


@given(requests())
def test_the_same_input_gives_the_same_plan_and_is_left_alone(options):
    before = copy.deepcopy(options)
    first, second = outcome(options), outcome(dict(reversed(options.items())))
    assert (first.as_dict() == second.as_dict()) if isinstance(first, Refusal) else first == second
    assert options == before


@given(requests(), st.integers(1, 40), st.integers(1, 12))
def test_what_is_reserved_stays_free(options, gib, cores):
    result = outcome(options | {"reserved_memory": gib, "reserved_cores": cores})
    if isinstance(result, Refusal):
        return
    reserved = [core for node in result.nodes for core in node.reserved_cores]
    allowed = {cpu for service in result.services.values() for item in service.instances for cpu in item.allowed_cpus}
    assert len(reserved) == cores
    assert allowed.isdisjoint(cpu for core in reserved for cpu in core)
    assert sum(node.reserved_bytes for node in result.nodes) == gib * GIB
    assert result.memory_bytes + gib * GIB < result.host.memory_bytes
    for node in result.nodes:
        assert node.weights_bytes + node.kv_cache_bytes + node.runtime_bytes + node.reserved_bytes <= node.memory_bytes
