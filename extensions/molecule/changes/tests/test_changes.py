"""The recipes of docs/changes.md on two hosts behind a fleet gateway, under load."""

import re

import pytest

from lab.benches import API_KEY, SERVED
from support import traffic
from support.docs import recipe
from support.local import wait_until

HOSTS = ("day-1", "day-2")
TINY, OTHER = "lab--tiny", "lab--other"


@pytest.fixture(autouse=True)
def _the_benchs_inventory(ops):
    yield
    ops.inventory = ops.bench.inventory


def models_in(replies):
    return [text.split()[1] for text, _headers in replies]


def served(api, seed):
    return set(models_in(traffic.next_turns(api, SERVED, traffic.conversations(seed, 60, 3))))


def test_after_three_changes_the_fleet_goes_back_to_the_first(ops, api):
    first = {name: ops.plan_on(name) for name in HOSTS}
    changed = {}
    for change in ({"vllm_model": "lab/other"}, {"vllm_max_model_len": 1024}, {"vllm_concurrency": 6}):
        ops.play("deploy", **(changed := changed | change))
    assert [ops.host(name).file("/var/lib/cpuserve/models").listdir()[0].split("@")[0] for name in HOSTS] == [OTHER] * 2
    listed = re.findall(r"^(\d{8}-\d{6})  day-1, day-2  (.*)", ops.play("status", **changed).output, re.M)
    assert [text.partition(" from")[0].partition("@")[0] for _name, text in listed] == [
        "deploy lab/tiny",
        *(f"change default: {setting}" for setting in ("model", "max_model_len", "max_requests")),
    ]
    (command,) = recipe("changes.md", "Go back to an earlier change")[1]
    with ops.changing_nothing(*HOSTS):
        ops.fail(f"in no host's history. .* {listed[0][0]}", *command)
        command[-1] = re.sub("=.*", f"={listed[0][0]}", command[-1])
        assert "lab/tiny has been pruned, and is fetched again" in ops.play(*command, "--check").output
    with traffic.unbroken_load(api, [SERVED], 4):
        ops.play(*command, **changed)
    assert ({name: ops.plan_on(name) for name in HOSTS}, served(api, "back")) == (first, {TINY})
    assert set(ops.play(*command, **changed).changed.values()) == {0}
    assert "rollback: change default: model from lab/other" in ops.play("status").output


def test_a_tenth_of_conversations_go_to_a_second_service_and_stay_there(ops, api):
    variables, (deploy, status) = recipe("changes.md", "Try a model on a share of traffic")
    new = variables["vllm_services"]["next"]
    new["model"] = "lab/other"
    earlier = traffic.conversations("earlier", 100, 3)
    traffic.next_turns(api, SERVED, earlier)
    with traffic.unbroken_load(api, [SERVED]):
        ops.play(*deploy, **variables)
    assert set(models_in(traffic.next_turns(api, SERVED, earlier))) == {TINY}
    for gateway in ("porter", "day-1"):
        client, chats = traffic.client(ops.url(gateway), API_KEY, ops.ca), traffic.conversations(gateway, 1000, 3)
        turns = [traffic.next_turns(client, SERVED, chats) for _ in range(3)]
        first = models_in(turns[0])
        print(f"\nThrough {gateway}, {first.count(OTHER)} of 1,000 conversations took the share.")
        assert 70 <= first.count(OTHER) <= 130
        assert list(map(models_in, turns)) == [first] * 3
        named = {
            (text.split()[1], got["x-cpuserve-side"], got["x-cpuserve-model"].split("@")[0]) for text, got in turns[0]
        }
        assert named == {(TINY, "main", "lab/tiny"), (OTHER, "share", "lab/other")}
    assert traffic.burst(api, SERVED, 1, 1, fault="its own")[0].status_code == 500
    rows = re.findall(
        rf"^{SERVED} +(main|share 10%) +lab/(\w+)@\w+ +(\d+) +(\d+)", ops.play(*status, **variables).output, re.M
    )
    assert [row[:2] for row in rows] == [("main", "tiny"), ("share 10%", "other")]
    assert (0.07 < int(rows[1][2]) / 6000 < 0.13, sum(int(row[3]) for row in rows)) == (True, 1)

    before = ops.starts(*HOSTS)
    with traffic.unbroken_load(api, [SERVED]):
        for new["traffic_share"], model in ((100, OTHER), (0, TINY)):
            ops.play(*deploy, **variables)
            assert set(models_in(traffic.next_turns(api, SERVED, chats[:200]))) == {model}
        assert ops.starts(*HOSTS) == before
        ops.play(*deploy, vllm_services={"default": {}, "next": {"state": "absent"}})
    assert "x-cpuserve-side" not in traffic.next_turns(api, SERVED, chats[:1])[0][1]


def test_a_host_with_a_share_gets_no_more_than_that_from_its_first_request(ops, api):
    def deploy(**own):
        with ops.edited_inventory() as inventory:
            inventory["children"]["vllm"]["hosts"]["day-2"] |= {"vllm_model": "lab/other", **own}
        ops.play("deploy")

    with traffic.steady_load(api, SERVED, 4, distinct=True, **traffic.HALF_A_SECOND) as (answers, failures):
        deploy(vllm_traffic_share=0)
    assert (failures, {answer.split()[1] for answer in answers}) == ({}, {TINY})
    before = ops.starts("day-2")
    with traffic.unbroken_load(api, [SERVED]):
        deploy(vllm_traffic_share=10)
        assert (
            70 <= models_in(traffic.next_turns(api, SERVED, traffic.conversations("host", 1000, 3))).count(OTHER) <= 130
        )
        deploy(vllm_traffic_share=100)
        assert served(api, "promoted") == {OTHER}
        ops.play("remove", "--limit", "day-1")
        with ops.edited_inventory() as inventory:
            del inventory["children"]["vllm"]["hosts"]["day-1"]
        deploy(vllm_traffic_share=None)
    assert (served(api, "ended"), ops.starts("day-2")) == ({OTHER}, before)


@pytest.fixture
def alone(ops):
    """The earlier test has left day-2 as the only host."""
    with ops.edited_inventory() as inventory:
        del inventory["children"]["vllm"]["hosts"]["day-1"]


def units(ops):
    return ops.host("day-2").check_output("cd /etc/systemd/system && ls -d cpuserve-vllm-*").split()


@pytest.mark.usefixtures("alone")
def test_the_only_replica_changes_fails_to_and_restarts_behind_a_temporary_one(ops, api):
    with traffic.steady_load(api, SERVED, 3, **traffic.HALF_A_SECOND) as (answers, failures):
        assert "a temporary one, for which there is memory" in ops.play("deploy").output
        before = ops.starts("day-2")
        ops.fail("default-0.temp.*unrecognized arguments: --seed", "deploy", vllm_extra_args=["--seed=1"])
        assert ops.starts("day-2") == before
        ops.play("restart")
    ports = {answer.split()[0] for answer in answers}
    assert (failures, len(ports), units(ops)) == ({}, 2, ["cpuserve-vllm-default-0.service"])
    ops.play("status")


@pytest.mark.usefixtures("alone")
def test_without_room_for_that_its_requests_wait(ops, api):
    with traffic.steady_load(api, SERVED, 3, **traffic.HALF_A_SECOND) as (answers, failures):
        run = ops.play("deploy", vllm_model="lab/other", vllm_reserved_memory="5GiB")
        wait_until(lambda: any(OTHER in answer for answer in list(answers)))
    assert "the gateway holds its requests" in run.output
    assert (failures, len({answer.split()[0] for answer in answers})) == ({}, 1)
