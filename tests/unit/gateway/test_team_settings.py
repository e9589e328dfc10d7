"""What operators write in vllm_api_keys and vllm_cors_origins, and the order in which keys take effect."""

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.checks import unserved_models
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import read_variables
from support.deployment import after, deploy
from support.gateways import gateway, member

SECRET = "sk-93f1c0de"


def listener(**variables):
    return read_variables(variables).gateway.listener()


def test_a_key_with_no_limits_is_the_same_however_it_is_written():
    forms = (SECRET, [SECRET], {"key": SECRET}, {"keys": f"{SECRET}\n"}, {"keys": [SECRET] * 2, "models": None})
    assert [listener(api_keys={"app": form}) for form in forms] == [listener(api_keys={"app": SECRET})] * 5
    assert "teams" not in listener(api_keys={"app": SECRET})


@pytest.mark.parametrize(
    ("team", "words"),
    [
        ({"models": ["a"]}, "vllm_api_keys.app.keys is required"),
        ({"key": SECRET, "keys": [SECRET]}, "either key or keys"),
        ({"keys": [SECRET, "b", "c"]}, "list at most 2"),
        ({"keys": 1234}, "put the key in quotes"),
        ({SECRET: None}, "a field other than keys, models"),
        ({"key": SECRET, "request_per_minute": 5}, "Did you mean requests_per_minute?"),
        ({"key": SECRET, "requests_at_once": 0}, "requests_at_once: write a number above 0"),
        ({"key": SECRET, "models": []}, "list at least 1"),
        ({"key": SECRET, "priority": 1}, "choose interactive or batch"),
        ({"keys": [SECRET, "other"]}, "have the same key"),
    ],
)
def test_a_faulty_team_is_refused_without_its_key(team, words):
    with pytest.raises(Refusal) as caught:
        listener(api_keys={"app": team, "second": "other"})
    assert words in caught.value.text
    assert SECRET not in caught.value.text


@pytest.mark.parametrize(
    "origin", ["*", "chat.example.org", "https://*.example.org", "https://a.org/app", "https://a b"]
)
def test_an_origin_is_a_scheme_and_a_host(origin):
    with pytest.raises(Refusal, match="write a scheme and a host"):
        listener(cors_origins=[origin])


def test_teams_and_origins_restart_no_engine():
    team = {"keys": [SECRET, "next"], "requests_per_minute": 9, "priority": "batch"}
    changed = deploy(after(deploy(api_keys={"app": SECRET})), api_keys={"app": team}, cors_origins="http://[::1]:80")
    assert (changed["instance_changes"], changed["listener"]["cors_origins"]) == ({}, ["http://[::1]"])


def test_a_new_key_does_not_work_before_its_limits_but_a_revoked_one_stops_at_once():
    before = listener(api_keys={"app": "kept", "leaked": "revoked"})
    keys = {"renamed": {"key": "kept", "models": "m"}, "new": {"key": "limited", "models": "m"}, "free": "unlimited"}
    amendment = gateway({"h": member(api_keys=keys)}, api_keys=keys).amendment(before)
    assert [line.split()[1] for line in amendment["files"]["keys.map"].splitlines()] == ["free", "renamed"]


def test_the_proof_takes_the_least_limited_key_and_says_what_it_cannot_ask():
    def built(keys):
        return gateway({"h": member(names=("m", "n"), api_keys=keys)}, api_keys=keys)

    keys = {"a": {"key": "one", "models": "m"}, "b": {"key": "two", "requests_at_once": 1}, "c": "three"}
    assert (built(keys).api_key, built(keys).warnings()) == ("three", [])
    limited = built({"a": {"key": "one", "models": "elsewhere"}})
    assert {(one["model"], one["may_ask"]) for one in limited.installation()["proofs"]["requests"]} == {("m", False)}
    assert "Only the health of m is checked" in limited.warnings()[0]


def test_a_model_of_a_team_that_no_host_serves_is_pointed_out():
    planned = deploy(served_names="chat", api_keys={"app": {"key": SECRET, "models": ["chat", "Chat"]}})
    assert unserved_models([planned]) == ["vllm_api_keys lets app use Chat, which no host serves. Did you mean chat?"]
