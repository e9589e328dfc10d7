from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.rollback import describe_rollback, newest_change
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import read_variables
from support.deployment import after, deploy


def changed(stamp, undone=False, **edit):
    """A host that went from the defaults to ``edit`` in the run ``stamp``, and perhaps back."""
    old, new = after(deploy()), after(deploy(**edit))
    running, other = (old, new) if undone else (new, old)
    return running | {
        "links": running["links"] | {"previous": other["links"]["current"]},
        "records": {found["links"]["current"]: found["record"] for found in (old, new)},
        "last_change": {"stamp": stamp, "undone": undone},
    }


def going_back(**fleet):
    newest = newest_change(fleet.values())
    changes = {name: describe_rollback(found, read_variables({}), newest)["change"] for name, found in fleet.items()}
    return [name for name, change in changes.items() if change == "restart"]


def test_a_host_that_the_newest_change_missed_stays():
    assert going_back(reached=changed("2", workload="code"), missed=changed("1", workload="rag")) == ["reached"]


def test_one_edit_in_two_runs_is_one_change():
    assert going_back(canary=changed("1", workload="code"), rest=changed("2", workload="code")) == ["canary", "rest"]


def test_a_second_rollback_finishes_the_first_and_goes_no_further():
    fleet = {"done": changed("2", True, workload="code"), "older": changed("0", workload="rag")}
    assert going_back(**fleet, left=changed("1", workload="code")) == ["left"]
    assert going_back(**fleet) == []


def test_a_first_deployment_has_nothing_to_undo():
    found = after(deploy())
    assert going_back(new=found | {"last_change": None, "records": {found["links"]["current"]: found["record"]}}) == []
