from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.batches import rollout_batches
from support.deployment import deploy
from support.planning import host

KINDS = {"a": deploy()["plan"], "b": deploy(facts=host(isa="avx2"))["plan"]}


def fleet(**changes):
    return {
        name: {"change": change, "plan": KINDS[name[0]], "instance_changes": {}} for name, change in changes.items()
    }


def test_a_canary_of_each_kind_goes_before_the_rest():
    hosts = fleet(a1="restart", a2="restart", a3="restart", a4="restart", b1="restart", b2="none")
    assert rollout_batches(hosts, "1") == [["a1"], ["b1"], ["a2"], ["a3"], ["a4"], ["b2"]]
    assert rollout_batches(hosts, "40%") == [["a1", "b1"], ["a2", "a3"], ["a4"], ["b2"]]
    assert rollout_batches(hosts, "1%") == rollout_batches(hosts, "1")


def test_capacity_is_added_before_any_is_taken_away():
    hosts = fleet(a1="restart", a2="new", a3="new", a4="start", a5="resume", a6="drain")
    assert rollout_batches(hosts, "1") == [["a5"], ["a2"], ["a3", "a4"], ["a1"], ["a6"]]
