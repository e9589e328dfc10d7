"""A traffic share: what the plan refuses, and how real HAProxy divides conversations at both levels."""

from collections import Counter
from contextlib import ExitStack

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.plugin_utils._analysis.measurable import refuse_divided
from ansible_collections.cpuserve.llm.plugins.plugin_utils._fleet.shares import accidental_splits, share_problems
from support import gateways, local, planning, traffic, two_levels
from support.deployment import after, deploy

TENTH = {"traffic_share": 10}
BOTH = {"default": {}, "next": TENTH}


@pytest.fixture(scope="module")
def fleet():
    """A host with both sides, and one with each alone."""
    with two_levels.fleet(BOTH, {"default": {}}, {"default": TENTH}) as running:
        local.wait_until(lambda: running.front.servers_up() == 4)
        yield running


def ports_with_a_share(fleet):
    services = (service for plan in fleet.plans for service in plan["services"].values())
    return {service["instances"][0]["port"] for service in services if "traffic_share" in service}


def turns(fleet, level, chats, **options):
    """Each one's side, by the replica that answered. The response's header must say the same."""
    replies = traffic.next_turns(level.api(), "m", chats, **options)
    sides = [
        "share" if int(text.split()[0].rpartition(":")[2]) in ports_with_a_share(fleet) else "main"
        for text, _ in replies
    ]
    assert [headers["x-cpuserve-side"] for _text, headers in replies] == sides
    assert {headers["x-cpuserve-model"] for _text, headers in replies} == {"lab/model@aaaaaaa"}
    return sides


@pytest.mark.parametrize("level", ["fleet", "host"])
def test_a_tenth_of_conversations_take_the_share_and_none_changes_sides(fleet, level):
    through, chats = fleet.front if level == "fleet" else fleet.hosts[0], traffic.conversations(level, 300, 3)
    first = turns(fleet, through, chats)
    assert 18 <= first.count("share") <= 42
    # These pass through the reader.
    assert turns(fleet, through, chats, extra_body={"padding": "x" * 40_000, "token_seconds": 0.001}) == first


def test_only_a_hosts_own_client_can_choose_a_side(fleet):
    chats, asked = traffic.conversations("choice", 20, 3), {"extra_headers": {"x-cpuserve-side": "share"}}
    assert set(turns(fleet, fleet.hosts[0], chats, **asked)) == {"share"}
    assert "main" in turns(fleet, fleet.front, chats, **asked)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_request_with_no_model_or_no_conversation_is_divided_too(fleet):
    post = fleet.front.api().with_raw_response.completions.create
    replies = (post(model="m", prompt="Hi", max_tokens=1, extra_body={"token_seconds": 0.001}) for _ in range(150))
    assert Counter(reply.headers["x-cpuserve-side"] for reply in replies).keys() == {"main", "share"}
    assert Endpoint(fleet.front.url, "app-key").request("/v1/completions", {"prompt": "Hi"})[0] == 200
    assert [model.id for model in fleet.front.api().models.list()] == ["m"]


def test_the_main_side_stands_in_while_the_share_has_no_replica(fleet):
    host, order = fleet.hosts[0], "set server service-next/next-0 state"
    host.ask(f"{order} maint")
    try:
        assert set(turns(fleet, host, traffic.conversations("down", 60, 3))) == {"main"}
    finally:
        host.ask(f"{order} ready")


def test_a_new_share_moves_no_conversation_unless_it_is_all_or_nothing():
    with two_levels.fleet({"default": {}}, {"default": {"traffic_share": 0}}) as pair, ExitStack() as stack:

        def with_share(share, chats):
            pair.state["members"]["host-1"]["offers"][0]["traffic_share"] = share
            pair.front.reload(stack, gateways.gateway_over(pair.state, port=pair.front.port, **pair.shared))
            local.wait_until(lambda: pair.front.servers_up() == 2)
            return turns(pair, pair.front, chats)

        before, during, later = (traffic.conversations(seed, 60, 3) for seed in "abc")
        assert set(turns(pair, pair.front, before)) == set(with_share(50, before)) == {"main"}
        halved = turns(pair, pair.front, during)
        assert with_share(90, during) == with_share(5, during) == halved != ["main"] * 60
        assert set(with_share(100, before + later)) == {"share"}
        assert set(with_share(0, during + later)) == {"main"}


def services(**own):
    return {
        "served_names": ["m"],
        "services": {"default": {}, "next": {"model": "/srv/large", "served_names": ["m"], **own}},
    }


@pytest.mark.parametrize("share", [0, 50, "25%", "100"])
def test_a_change_of_share_restarts_nothing(share):
    result = deploy(after(deploy(**services(**TENTH))), **services(traffic_share=share))
    assert (result["instance_changes"], result["interrupts"], result["change"]) == ({}, [], "gateway")
    assert result["summary"] == f"change next: traffic_share from 10 to {str(share).rstrip('%')}"


def test_a_share_that_ends_restarts_nothing_and_loses_no_route():
    result = deploy(after(deploy(served_names=["m"], traffic_share=100)), served_names=["m"])
    assert result["instance_changes"] == {}
    assert set(result["interrupts"]) <= set(result["gives_up"])


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (services(), "both answer to m. Give each its own served_names, or set traffic_share on just one"),
        (services(**TENTH) | TENTH, "both answer to m"),
        ({"model": "/srv/encoder", "workload": "embedding", **TENTH}, "embedding model, whose vectors would mix"),
        *(({"traffic_share": value}, "whole percentage from 0 to 100") for value in (0.1, 101, -1, "half", True)),
    ],
)
def test_what_a_host_refuses(given, words):
    with pytest.raises(planning.Refusal, match=words):
        deploy(**given)


def test_a_load_benchmark_does_not_measure_both_sides_as_one():
    record = after(deploy(**services(**TENTH)))["record"]
    with pytest.raises(planning.Refusal, match="divides m between default and next"):
        refuse_divided(record, ["next"])
    refuse_divided(after(named(**TENTH))["record"], ["default"])


def named(**given):
    return deploy(served_names=["m"], **given)


@pytest.mark.parametrize(
    ("others", "has_gateway", "words"),
    [
        ([{}], True, None),
        ([], True, "no service takes the rest"),
        ([{}], False, "only a fleet gateway could send the rest"),
        ([{}, {"traffic_share": 20}], True, "20 for m here, and 10 on a"),
        ([{"model": "/srv/encoder", "workload": "embedding"}], True, "goes to one for embedding"),
    ],
)
def test_what_a_fleet_refuses(others, has_gateway, words):
    plans = {"a": named(**TENTH)} | {str(number): named(**given) for number, given in enumerate(others)}
    texts = [text for _host, text in share_problems(plans, [], has_gateway, lambda _name: False)]
    assert [words in text for text in texts] == ([True] if words else [])


def test_two_models_under_one_name_are_pointed_out_unless_one_has_a_share():
    assert [host for host, _text in accidental_splits({"a": named(), "b": named(model="/srv/large")})] == ["b"]
    assert not list(accidental_splits({"a": named(), "b": named(model="/srv/large", **TENTH)}))
