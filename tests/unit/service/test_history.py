"""A host's history, and the way back to a change in it."""

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._service import configs, history
from support import planning
from support.deployment import after, deploy


def machine(gib=62):
    """With all that a real host reports."""
    facts = planning.host(gib, native_bf16=True)
    return facts | {"numa_nodes": [node | {"isolated_cores": []} for node in facts["numa_nodes"]]}


def kept():
    return [event["config"] for event in history.read_history()]


def surveyed(host, **changes):
    stored = [folder.name for folder in paths.CONFIGS.iterdir()]
    return after(host.planned) | {
        "history": history.read_history(),
        "records": {config: configs.record_of(config) for config in stored},
        "intact": [config for config in stored if configs.is_intact(config)],
        "runtimes": [folder.name for folder in paths.RUNTIMES.iterdir()],
        **changes,
    }


def test_it_keeps_the_last_ten_changes_and_their_configurations_alone(host):
    made = [host.deploy(max_model_len=1000 + number) for number in range(13)]
    assert kept() == made[-10:]
    assert {folder.name for folder in paths.CONFIGS.iterdir()} == set(made[-10:])


def test_a_share_is_a_change_and_an_edit_that_alters_no_service_is_not(host):
    first, shared = host.deploy(), host.deploy(traffic_share=100)
    assert (kept(), configs.linked(configs.PREVIOUS)) == ([first, shared], first)
    same = host.deploy(traffic_share=100, goal="throughput")
    assert same != shared
    assert kept() == [first, same]


def test_a_host_without_the_file_has_its_two_configurations_as_its_history(host):
    old, new = host.deploy(), host.deploy(max_model_len=1024)
    paths.HISTORY.unlink()
    assert kept() == [old, new]
    latest = host.deploy(max_model_len=512)
    assert kept() == [old, new, latest]


def test_the_way_back_installs_a_pruned_version_again_and_is_itself_a_change(host):
    first = host.deploy(version="0.33.0")
    later = [host.deploy(max_model_len=length) for length in (1024, 512, 256)]
    planned = deploy(surveyed(host), machine(), rollback_to=history.read_history()[0]["name"])
    runtime = configs.record_of(first)["uses"]["default"]["runtime"]
    assert (planned["config"], [item["runtime"] for item in planned["stage"]["installations"]]) == (first, [runtime])
    assert "version from 0.32.0 to 0.33.0" in planned["summary"]
    host.activate(first)
    assert (host.runs(first), kept(), configs.linked(configs.PREVIOUS)) == (True, [first, *later, first], later[-1])
    assert first in configs.unpruned()


def test_a_change_that_passed_this_host_by_means_what_it_had_then():
    events = [{"name": f"20270101-00000{second}"} for second in (1, 5)]
    assert [history.event_at(events, f"20270101-00000{second}") for second in (0, 1, 4, 9)] == [
        None,
        events[0],
        *events,
    ]


@pytest.mark.parametrize(
    ("given", "found", "words"),
    [
        ({"rollback_to": "yesterday"}, {}, r"yesterday, which is in no host's history. .* \d{8}-\d{6}, "),
        ({}, {}, "today's variables give other packages"),
        ({"extra_packages": ["av"], "facts": machine(31)}, {}, "it has 31744 MiB of memory, and had 63488"),
        ({"extra_packages": ["av"]}, {"intact": []}, "has been edited"),
    ],
)
def test_a_way_back_that_cannot_work_is_refused_with_the_reason(host, given, found, words):
    host.deploy(extra_packages=["av"])
    for length in (1024, 512):
        host.deploy(max_model_len=length)
    with pytest.raises(planning.Refusal, match=words):
        deploy(
            surveyed(host, **found), **{"facts": machine(), "rollback_to": history.read_history()[0]["name"]} | given
        )
