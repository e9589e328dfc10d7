"""Both levels of gateway, over TLS."""

import openai
import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from lab.benches import API_KEY, SERVED
from support import traffic
from support.local import wait_until

HOSTS = ("large", "medium", "small")


def test_every_replica_serves_and_keeps_its_conversations(api):
    chats = traffic.conversations("fleet", 12, 20)
    first = [traffic.ask(api, SERVED, chat) for chat in chats]
    assert len(set(first)) == 4
    later = [[*chat, {"role": "assistant", "content": "Yes."}, *traffic.say("More")] for chat in reversed(chats)]
    assert [traffic.ask(api, SERVED, chat) for chat in later] == first[::-1]


def test_only_health_is_open_without_a_key(ops):
    for name in ("gate", *HOSTS):
        endpoint = Endpoint(ops.url(name), ca_file=ops.ca)
        assert (endpoint.request("/health")[0], endpoint.request("/invocations", {})[0]) == (200, 401)
    port = ops.instances("small")[0]["port"]
    assert ops.host("gate").run(f"curl -m 5 http://{ops.bench.container('small').address}:{port}/health").rc == 7


def test_ten_times_the_fleets_capacity(api):
    outcomes = traffic.burst(api, SERVED, 120, 200)
    errors = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    assert 12 + 24 <= 120 - len(errors) < 120
    assert all(isinstance(error, openai.RateLimitError) and "12 requests at once" in error.message for error in errors)


@pytest.mark.long
def test_a_key_rotates_under_load_with_no_restart(ops, api):
    before, chat = ops.starts(*HOSTS), traffic.conversations("reload", 6, 20)
    homes = [traffic.ask(api, SERVED, messages) for messages in chat]
    with traffic.steady_load(api, SERVED, 2, tokens=100) as (answers, failures):
        ops.play("deploy", vllm_api_keys={"app": API_KEY, "next": "next-key-0a1b"})
    assert (bool(answers), failures) == (True, {})
    assert ops.starts(*HOSTS) == before
    newer = traffic.client(ops.url("gate"), "next-key-0a1b", ops.ca)
    later = [[*messages, {"role": "assistant", "content": "Yes."}, *traffic.say("More")] for messages in chat]
    assert [traffic.ask(newer, SERVED, messages) for messages in later] == homes
    wait_until(lambda: "key=next " in ops.host("gate").check_output("journalctl -u cpuserve-fleet-gateway -n 20"))


def test_a_client_must_trust_the_fleets_authority(ops):
    with pytest.raises(openai.APIConnectionError):
        traffic.client(ops.url("gate"), API_KEY).models.list()
