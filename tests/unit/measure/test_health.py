import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._analysis import health
from support.deployment import after, deploy
from support.planning import GIB, host

WELL = {
    "running": True,
    "answers": True,
    "in_rotation": True,
    "cause": None,
    "edited": [],
    "runs_other_settings": False,
}
WELL |= {"memory_bytes": GIB, "planned_memory_bytes": 2 * GIB}


def status(state="present", **changes):
    replica = WELL | changes
    service = {"state": state, "replicas": {"default-0": replica | {"health": health.replica_health(replica, state)}}}
    return {
        "gateway_running": True,
        "gateway_problems": [],
        "proven": True,
        "strays": [],
        "services": {"default": service},
    }


def problems(found):
    return health.problems(found, found["services"])


def drift(found=None, facts=None, **variables):
    survey, facts = after(deploy()), facts or host()
    return list(
        health.drift(
            (found or status())["services"],
            survey["record"],
            survey,
            facts,
            deploy(survey, facts, only_looking=True, **variables),
        )
    )


def test_a_well_host_has_nothing_to_say():
    assert (list(problems(status())), drift(), drift(facts=host(61.9))) == ([], [], [])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"running": False, "answers": False, "cause": "out of memory"}, "default-0 is down: out of memory."),
        ({"answers": False}, "default-0 is silent"),
        ({"in_rotation": False}, "default-0 is out of rotation"),
        ({"memory_bytes": 3 * GIB}, "uses 3 GiB, over its planned 2 GiB"),
    ],
)
def test_problems(changes, words):
    assert words in next(problems(status(**changes)))


@pytest.mark.parametrize("state", ["drained", "stopped"])
def test_a_replica_that_was_taken_out_is_no_problem(state):
    assert not list(problems(status(state, running=False, answers=False, in_rotation=False)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"found": status(edited=["/etc/x.service"])}, "/etc/x.service was edited"),
        ({"found": status(edited=["/etc/x.service.d/a.conf"])}, "added by hand"),
        ({"found": status(runs_other_settings=True)}, "started with other settings"),
        ({"facts": host(31)}, "The RAM has gone from 62 GiB to 31 GiB"),
        ({"facts": host(cores=16)}, "physical_cores has gone from 32 to 16"),
        ({"workload": "code"}, "max_model_len from 2048 to 4096, KV cache from 16 GiB to 20 GiB"),
        ({"extra_env": {"A": "b"}}, "its arguments, environment or unit"),
        ({"state": "drained"}, "state from present to drained"),
        ({"state": "absent"}, "would remove it"),
        ({"api_keys": {"new": "key"}}, "gateway's settings or keys"),
        ({"bind_address": "0.0.0.0"}, "would refuse this host"),
    ],
)
def test_drift(options, words):
    assert words in drift(**options)[0]
