import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.plugin_utils._fleet.guard import awaited_runs
from ansible_collections.cpuserve.llm.plugins.plugin_utils._fleet.schedule import unscheduled_watch
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.served_names import names_in_inventory
from support.planning import host
from support.schedules import CHANGE, planned, schedule

RESTART, OTHER_KIND = planned(), planned(facts=host(isa="avx2"))
UP = {"own": {"offered": {"m": "present"}, "healthy": ["m"]}, "fleet": {"reserved": {}}, "reservation": None}
DOWN = UP | {"own": {"offered": {"m": "present"}, "healthy": []}}
OURS, THEIRS = {"run": "ours"}, {"run": "theirs"}


def awaited(watch, answers, **taken):
    return awaited_runs(watch, answers, "ours", taken)


def test_a_canary_of_each_kind_goes_before_the_rest():
    hosts = {**dict.fromkeys(("a1", "a2", "a3", "a4"), RESTART), "b1": OTHER_KIND, "b2": planned({})}
    assert schedule(hosts).batches == [["a1"], ["b1"], ["a2"], ["a3"], ["a4"], ["b2"]]
    assert schedule(hosts, "40%").batches == [["a1", "b1"], ["a2", "a3"], ["a4"], ["b2"]]
    assert schedule(hosts, "1%").batches == schedule(hosts).batches


def test_capacity_is_added_before_any_is_taken_away():
    hosts = {"old": RESTART, "new": planned(is_new=True), "down": planned(is_down=True)}
    hosts |= {"resumed": planned({"state": "present"}), "drained": planned({"state": "drained"})}
    assert schedule(hosts).batches == [["new"], ["down"], ["old"], ["resumed", "drained"]]


def test_no_batch_holds_every_host_of_a_model():
    rare = planned(served_names=["rare"])
    batches = schedule({"a": RESTART, "b": RESTART, "c": RESTART, "r1": rare, "r2": rare}, "100%").batches
    assert batches == [["a"], ["b", "c", "r1"], ["r2"]]


def test_a_lone_replicas_restart_goes_ahead():
    assert awaited(schedule({"a": RESTART}).watches[0], {}) == {}


def test_without_a_fleet_gateway_the_other_hosts_are_asked():
    (watch,) = schedule({"a": RESTART}, unplanned={"b": {"m": "present"}, "c": {"other": "present"}}).watches
    assert list(watch["witnesses"]) == ["b", "a"]
    assert awaited(watch, {"a": UP, "b": UP}) == {}
    for silent_or_down in ({}, {"b": DOWN}):
        with pytest.raises(OperatorError, match="a is all that serves m now, and b is not serving it"):
            awaited(watch, {"a": UP, **silent_or_down})


def test_a_run_waits_only_for_a_reservation_that_is_in_its_way():
    (watch,) = schedule({"a": RESTART}, unplanned={name: {"m": "present"} for name in "bc"}).watches
    answers = {"a": UP | {"reservation": OURS}, "b": UP | {"reservation": THEIRS}}
    assert awaited(watch, answers | {"c": UP}) == {}
    assert awaited(watch, answers | {"c": DOWN}) == {"b": THEIRS}
    assert awaited(watch, answers | {"b": DOWN | {"reservation": THEIRS}, "c": DOWN}) == {"b": THEIRS}
    assert awaited(watch, answers | {"c": UP}, a=THEIRS) == {"a": THEIRS}


@pytest.mark.parametrize("returns", [True, False], ids=["a measurement", "a removal"])
def test_a_run_with_no_schedule_is_held_to_the_same_count(returns):
    watch = unscheduled_watch({"a": ["m"]}, returns, [], {"b": {"m": "present"}, "c": {"other": "present"}})
    assert (list(watch["witnesses"]), awaited(watch, {"a": UP, "b": UP})) == (["b", "a"], {})
    with pytest.raises(OperatorError, match="a is all that serves m now, and b is not serving it"):
        awaited(watch, {"a": UP, "b": DOWN})


def test_the_last_host_can_be_removed_after_the_others():
    watch = unscheduled_watch({"a": ["m"]}, False, [], {"b": {"m": "present"}})
    assert awaited(watch, {"a": UP, "b": UP | {"own": {"offered": {}, "healthy": []}}}) == {}


def test_allowing_downtime_lifts_the_guard():
    (watch,) = schedule({"a": planned(CHANGE | {"allow_downtime": True})}, unplanned={"b": {"m": "present"}}).watches
    assert watch["leaving"] == {}


def test_two_hosts_that_are_each_the_last_of_a_model_are_repaired_first():
    both = planned(services={"default": {}, "side": {"model": "/srv/encoder"}})
    hosts = {
        name: both | {"serving": both["serving"] | {"healthy": [left]}} for name, left in (("a", "m"), ("b", "encoder"))
    }
    assert (schedule(hosts).repair_first, schedule(hosts).falls_short) == (["a", "b"], False)
    assert schedule({"a": both, "b": both}).repair_first == []


@pytest.mark.parametrize(
    ("variables", "names"),
    [
        ({"model": "org/m"}, {"org/m": "present"}),
        ({"model": "/srv/m", "state": "drained"}, {"m": "drained"}),
        ({"model": "org/m", "state": "absent"}, {}),
        ({"model": "a/b", "served_names": "x", "services": {"one": None, "two": {"model": "c/d"}}}, ["x", "c/d"]),
        ({"model": "org/m", "services": ["wrong"]}, {}),
    ],
)
def test_what_an_unplanned_host_is_taken_to_serve(variables, names):
    assert names_in_inventory(variables) == (dict.fromkeys(names, "present") if isinstance(names, list) else names)
