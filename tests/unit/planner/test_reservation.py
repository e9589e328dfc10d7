"""Memory and cores that the plan leaves to other software."""

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.planner import Deployed
from support.deployment import replanner
from support.planning import EIGHT_B, ENCODER, GIB, SMALL, Refusal, codes, host, instance, plan, plan_host, refusal


def test_the_cache_gives_way_to_reserved_memory():
    assert instance().kv_cache_bytes == 16 * GIB
    planned = plan(reserved_memory="30GiB")
    (node,) = planned.nodes
    assert 0 < node.kv_cache_bytes < 16 * GIB
    assert node.reserved_bytes == 30 * GIB
    assert planned.memory_bytes + node.os_bytes + node.reserved_bytes + node.free_bytes == node.memory_bytes


def test_nodes_with_cores_give_memory_by_their_size():
    machine = host(160, nodes=2)
    machine["numa_nodes"].append({"id": 2})
    for node, gib in zip(machine["numa_nodes"], (96, 32, 32), strict=True):
        node["memory_bytes"] = gib * GIB
    assert [node.reserved_bytes for node in plan(machine, SMALL, reserved_memory=8).nodes] == [6 * GIB, 2 * GIB, 0]


def test_a_model_that_no_longer_fits_is_told_of_the_reserve():
    refused = refusal(reserved_memory=45)
    assert (refused.code, "+ vllm_reserved_memory 45 GiB +" in refused.text) == ("does_not_fit", True)
    assert "vllm_reserved_memory 22 GiB" in refusal(host(nodes=2), reserved_memory=44).text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reserved_memory": 60}, "60 GiB, which leaves nothing for a model"),
        ({"reserved_cores": 32}, "leaves none of the 32 usable"),
        ({"reserved_cores": 4, "cores": 30}, "only 28 physical core(s) are free"),
        ({"reserved_cores": 2, "extra_env": {"VLLM_CPU_OMP_THREADS_BIND": "0-7"}}, "keeps the CPUs 0-1,32-33"),
        ({"reserved_memory": "lots"}, "write a size"),
    ],
)
def test_what_cannot_be_reserved_is_refused(options, words):
    assert words in refusal(**options).text


def test_reserved_cores_are_spread_and_no_replica_may_use_them():
    planned = plan(host(nodes=2), SMALL, reserved_cores=3)
    assert [node.reserved_cores for node in planned.nodes] == [[[0, 32], [2, 34]], [[1, 33]]]
    allowed = {cpu for replica in planned.services["default"].instances for cpu in replica.allowed_cpus}
    assert allowed == set(range(64)) - {0, 1, 2, 32, 33, 34}


def test_a_wholly_reserved_node_is_not_called_idle():
    assert "idle_nodes" not in codes(host(cores=2, nodes=2), SMALL, reserved_cores=1)


def test_zero_reserves_nothing():
    assert plan(reserved_memory=0, reserved_cores=0) == plan(reserved_memory="0GiB") == plan()


def test_planning_one_service_again_moves_nothing():
    options = {"host": host(126, nodes=2), "reserved_cores": 4, "reserved_memory": 8}
    chat = {"chat": {"model": EIGHT_B}}
    whole = plan_host(options | {"services": chat | {"embed": {"model": ENCODER, "cores": 4}}})
    again = plan_host(options | {"services": chat}, deployed=Deployed({"embed": whole.services["embed"]}))
    assert (again.services, again.nodes) == (whole.services, whole.nodes)


def test_cores_that_an_unlisted_service_holds_cannot_be_reserved():
    deployed = Deployed({"old": plan(served=SMALL).services["default"]})
    with pytest.raises(Refusal, match="deployed services leave only 0"):
        plan_host({"host": host(), "model": EIGHT_B, "reserved_cores": 2}, deployed=deployed)


def test_the_roles_variables_reach_the_planner():
    (node,) = replanner(reserved_memory="2GiB", reserved_cores=1).plan("default")["nodes"]
    assert (node["reserved_bytes"], len(node["reserved_cores"])) == (2 * GIB, 1)
