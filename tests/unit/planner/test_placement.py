import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.planner import Deployed
from lab import shapes
from support.planning import (
    EIGHT_B,
    ENCODER,
    GIB,
    SEVENTY_B,
    SMALL,
    codes,
    host,
    instance,
    model,
    plan,
    plan_host,
    refusal,
    service,
)

BOTH = {"chat": {}, "embed": {"model": ENCODER, "cores": 4}}


def test_one_replica_for_each_node_on_its_own_cores():
    replicas = service(host(251, 64, nodes=2), workload="rag").instances
    assert [replica.cpus for replica in replicas] == [list(range(0, 62, 2)), list(range(1, 63, 2))]
    assert [(replica.numa_nodes, replica.kv_cache_bytes) for replica in replicas] == [([0], 50 * GIB), ([1], 50 * GIB)]


@pytest.mark.parametrize(("cores", "threads"), [(2, 2), (7, 7), (8, 7)])
def test_the_front_end_gets_a_core_from_eight_up(cores, threads):
    planned = instance(host(cores=cores))
    assert (planned.cpus, len(planned.allowed_cpus)) == (list(range(threads)), 2 * cores)


def test_a_model_too_large_for_a_node_is_split():
    planned = service(host(376, 64, nodes=4), SEVENTY_B)
    assert (planned.tensor_parallel_size, [item.numa_nodes for item in planned.instances]) == (2, [[0, 1], [2, 3]])
    assert planned.instances[0].env["VLLM_CPU_OMP_THREADS_BIND"].count("|") == 1


def test_the_cache_shrinks_before_replicas_are_given_up():
    planned = service(host(44, nodes=2), workload="rag")
    assert (len(planned.instances), planned.instances[0].kv_cache_bytes) == (2, 2 * GIB)


def test_a_node_that_is_too_small_idles():
    machine = host(72, nodes=2)
    machine["numa_nodes"][0]["memory_bytes"], machine["numa_nodes"][1]["memory_bytes"] = 8 * GIB, 64 * GIB
    assert [item.numa_nodes for item in service(machine).instances] == [[1]]
    assert "idle_nodes" in codes(machine)


def test_a_cgroup_limit_binds_the_sum_of_the_nodes():
    machine = host(30, nodes=2)
    for node in machine["numa_nodes"]:
        node["memory_bytes"] = 256 * GIB
    assert len(service(machine).instances) == 1


def test_latency_spreads_one_request_over_the_nodes():
    assert service(host(251, nodes=2), goal="latency").tensor_parallel_size == 2


def test_exact_counts_are_obeyed():
    assert [len(item.cpus) for item in service(served=SMALL, replicas=3, cores=10).instances] == [4, 3, 3]
    assert service(host(126, 32, nodes=2), cores=24, replicas=1).tensor_parallel_size == 2
    assert refusal(cores=33).suggestions == [{"cores": 32}]
    assert refusal(served=SMALL, cores=2, replicas=3).code == "cores"
    assert refusal(host(nodes=6, cores=36), tensor_parallel_size=6).suggestions == [
        {"tensor_parallel_size": size} for size in (4, 8)
    ]


def test_quotas_and_slow_cores_limit_the_threads():
    assert len(instance(host(cpu_quota=4.5)).cpus) == 4
    assert instance(host(cores=6, efficiency_cpus=[4, 5])).cpus == [0, 1, 2, 3]


NATIVE = {"weight_format": "native"}


def test_with_vllms_own_kernels_float32_is_for_small_models_on_cpus_without_bf16_and_is_given_up_first():
    assert service(host(isa="avx2"), SMALL, **NATIVE).dtype == "float32"
    assert service(host(isa="avx512", native_bf16=True), SMALL).dtype == "bfloat16"
    assert service(host(isa="avx2"), model(shapes.THREE_B), **NATIVE).dtype == "float32"
    assert service(host(isa="avx2"), EIGHT_B, **NATIVE).dtype == "bfloat16"
    squeezed = service(host(7.1, 4, "avx2"), SMALL, kv_cache_space=4, **NATIVE)
    assert (squeezed.dtype, squeezed.instances[0].kv_cache_bytes) == ("bfloat16", 4 * GIB)


@pytest.mark.parametrize(
    ("served", "workload", "dtype"),
    [
        (SMALL, "chat", "bfloat16"),
        (SMALL, "code", "bfloat16"),
        (SMALL, "summarization", "float32"),
        (ENCODER, "chat", "float32"),
    ],
)
def test_a_lone_request_gets_float32_only_where_its_prompt_outweighs_its_answer(served, workload, dtype):
    options = {"goal": "latency", "workload": workload, **NATIVE}
    assert service(host(isa="avx2"), served, **options).dtype == dtype
    assert "slow_dtype" not in codes(host(isa="avx2"), served, **options)


def test_memory_leaves_out_repacking_only_where_the_cpu_is_known_not_to_repack():
    def planned(flags, dtype="bfloat16"):
        options = {"dtype": dtype, "kv_cache_space": 1, "enforce_eager": True, "extra_args": ["--skip-tokenizer-init"]}
        return plan(host(24, 2, "avx2", cpu_flags=flags), model(shapes.ONE_B), **options, **NATIVE).memory_bytes >> 20

    # The real engine's peaks: 4626 MiB on plain AVX2, and 9235 in float32.
    assert 4626 <= planned(["avx2"]) <= 4626 + 768
    assert 9235 <= planned(["avx2"], "float32") <= 9235 + 768
    assert planned(None) == planned(["avx2", "avx_vnni"]) > planned(["avx2"]) + 1000


def test_a_slow_dtype_is_obeyed_with_a_warning():
    assert "slow_dtype" in codes(host(isa="avx2"), SMALL, dtype="bfloat16", **NATIVE)
    assert "slow_dtype" in codes(served=SMALL, dtype="float32")
    assert "slow_dtype" not in codes(host(isa="avx2"), SMALL, **NATIVE)


def test_a_refusal_shows_the_sum_and_the_ram_needed():
    refused = refusal(served=SEVENTY_B)
    assert (refused.code, refused.suggestions) == ("does_not_fit", [])
    assert "weights 131 GiB + KV cache 680 MiB" in refused.text
    needed = int(refused.text.partition("it needs ")[2].split()[0])
    assert service(host(needed), SEVENTY_B).dtype == "bfloat16"
    assert refusal(host(needed - 1), SEVENTY_B).code == "does_not_fit"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"memory_bytes": None}, "memory is unknown"),
        ({"memory_bytes": 64}, "with a unit"),
        ({"isa": "avx3"}, "host.isa is 'avx3'"),
        ({"isa": "neon"}, "On x86_64"),
        ({"arch": "arm"}, "does not run on arm"),
        ({"physical_cores": None, "numa_nodes": None}, "cores are unknown"),
    ],
)
def test_an_incomplete_host_is_refused(changes, words):
    assert words in refusal(host() | changes).text


@pytest.mark.parametrize(
    ("facts", "code"),
    [
        ({"governor": "powersave"}, "governor"),
        ({"transparent_huge_pages": "never"}, "transparent_huge_pages"),
        ({"huge_pages_bytes": GIB}, "huge_pages"),
        ({"isolated_cpus": [99]}, "isolated_cpus"),
        ({"online_cores": 64}, "cpuset"),
    ],
)
def test_settings_that_cost_speed(facts, code):
    assert codes(host(**facts)) == {code}


def test_services_get_their_own_cores_and_ports_in_any_order():
    services = plan(services=BOTH).services
    chat, embed = services["chat"].instances[0], services["embed"].instances[0]
    assert (len(chat.cpus), len(embed.cpus), services["embed"].api) == (27, 4, "embedding")
    assert set(chat.allowed_cpus).isdisjoint(embed.allowed_cpus)
    assert plan(services=dict(reversed(BOTH.items()))).services == services
    assert plan(services={"chat": {}}).services["chat"].instances[0].port == chat.port != embed.port


def test_two_caches_share_what_is_left():
    twins = plan(services={name: {"served_names": [name], "workload": "rag"} for name in "ab"}).services.values()
    assert sorted(twin.instances[0].kv_cache_bytes // GIB for twin in twins) == [10, 11]


def test_a_service_that_is_left_out_keeps_what_it_has():
    kept = plan(services=BOTH).services["embed"]
    again = plan_host({"host": host(), "services": {"chat": {"model": EIGHT_B}}}, deployed=Deployed({"embed": kept}))
    assert again == plan(services=BOTH)


def test_ports_stay_put_and_avoid_those_of_others():
    options, usual = {"host": host(), "model": SMALL}, instance(served=SMALL).port
    for deployed, port in ((Deployed(ports={"default-0": 21000}), 21000), (Deployed(busy_ports={usual}), usual + 1)):
        assert plan_host(options, deployed=deployed).services["default"].instances[0].port == port


def test_one_name_cannot_mean_two_services():
    assert "both answer to lab/small" in refusal(served=SMALL, services={"a": {}, "b": {}}).text


def test_a_rank_with_no_spare_core_is_one_process_that_we_bind():
    alone = instance(host(cores=8, nodes=2), SMALL)
    assert (alone.env["OMP_NUM_THREADS"], alone.env["KMP_AFFINITY"].endswith("proclist=[0,2,4,6]")) == ("4", True)
    apart = instance(host(cores=8, nodes=2), SMALL, extra_env={"VLLM_ENABLE_V1_MULTIPROCESSING": 1})
    assert ("KMP_AFFINITY" in apart.env, apart.memory_bytes - alone.memory_bytes) == (False, 400 << 20)


@pytest.mark.parametrize(
    "options", [{"version": "0.35.0"}, {"tensor_parallel_size": 3}, {"extra_env": {"OMP_NUM_THREADS": 2}}]
)
def test_vllm_binds_its_own_workers_everywhere_else(options):
    assert "KMP_AFFINITY" not in instance(host(cores=6), SMALL, **options).env
