"""What the plan makes of a service's last replica: a temporary one beside it, held requests, or a gap."""

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._service import configs
from support.deployment import after, deploy
from support.planning import GIB, host
from support.schedules import planned, schedule

TIGHT = {"facts": host(16, 8), "kv_cache_space": 8}


def outlook(plans):
    found = schedule(plans)
    return found.covers["a"], " ".join(found.notes["a"])


def test_with_room_a_copy_of_the_new_replica_serves_meanwhile():
    lone = planned()
    cover, note = outlook({"a": lone})
    assert cover == {"overlaps": {"default": lone["config"]}, "holds": ["default"]}
    assert note.endswith("a temporary one, for which there is memory, serves meanwhile.")


@pytest.mark.parametrize(("old", "new"), [(1, 8), (8, 1)])
def test_room_for_both_is_enough_whichever_is_the_larger(old, new):
    def change(gib):
        return planned({"kv_cache_space": new}, host(gib, 8), kv_cache_space=old)

    sizes = {gib: deploy(facts=host(16, 8), replicas=1, kv_cache_space=gib)["plan"]["memory_bytes"] for gib in (1, 8)}
    both = sum(sizes.values()) / GIB + 1
    fitting = change(both + 0.01)
    assert fitting["overlaps"] == {"default": fitting["planned_from" if old < new else "config"]}
    assert change(both - 0.01)["overlaps"] == {}


def test_room_on_another_node_or_left_to_other_software_does_not_count():
    assert planned(facts=host(32, 8), kv_cache_space=8)["overlaps"]
    assert not planned(facts=host(32, 8, nodes=2), kv_cache_space=8, tensor_parallel_size=1)["overlaps"]
    assert not planned(facts=host(32, 8), kv_cache_space=8, reserved_memory="16GiB")["overlaps"]


@pytest.mark.parametrize(
    ("given", "holds", "words"),
    [
        (TIGHT, True, "GiB more memory. So the gateway holds its requests meanwhile, and fails those that have waited"),
        ({"disk_cache_size": "1GiB"}, True, "cannot share a disk cache"),
        ({"allow_downtime": True}, True, "vllm_allow_downtime is set"),
        (TIGHT | {"overflow": "reject"}, False, "there will be a gap on this host. No other host serves m"),
    ],
)
def test_without_one_the_plan_says_why_and_what_clients_get(given, holds, words):
    cover, note = outlook({"a": planned(**given)})
    assert (cover["overlaps"], bool(cover["holds"])) == ({}, holds)
    assert words in note


def test_requests_are_not_held_where_another_host_could_take_them():
    assert outlook({"a": planned(**TIGHT), "b": planned()})[0] == {"overlaps": {}, "holds": []}


def test_a_service_with_another_replica_or_no_name_left_needs_neither():
    assert outlook({"a": planned(replicas=2)}) == ({"overlaps": {}, "holds": []}, "")
    assert outlook({"a": planned({"served_names": ["other"]})})[0] == {"overlaps": {}, "holds": []}


def test_an_unproved_configuration_is_never_the_copy():
    found = after(deploy(replicas=1, kv_cache_space=1))
    found["links"][configs.LAST_GOOD] = "earlier"
    result = deploy(found, replicas=1, kv_cache_space=2)
    assert result["overlaps"] == {"default": result["config"]}
