"""The official client, through both gateways, on two real chat replicas and a real embedding model."""

import re
import statistics

import openai
import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from lab import EMBEDDING_MODEL
from lab.benches import API_KEY, SERVED
from support import traffic
from support.operator import UNIT

BACKEND = "/etc/cpuserve/gateway/haproxy.cfg"


def counters(ops, name):
    """One total for each chat replica."""
    pages = (
        ops.host("large").check_output(f"curl -s 127.0.0.1:{item['port']}/metrics") for item in ops.instances("large")
    )
    return [sum(map(float, re.findall(rf"^vllm:{name}_total\{{.*\}} (\S+)", page, re.M))) for page in pages]


def test_chat_streams_embeddings_and_the_model_list(api):
    assert sorted(model.id for model in api.models.list()) == [SERVED, EMBEDDING_MODEL]
    question = traffic.say("What is the capital of France?")
    assert "Paris" in traffic.ask(api, SERVED, question, 16, temperature=0)
    assert traffic.stream(api, SERVED)[0]
    assert len(api.embeddings.create(model=EMBEDDING_MODEL, input="Hello").data[0].embedding) == 384


def test_errors_are_the_clients_own_types(ops, api):
    with pytest.raises(openai.AuthenticationError):
        traffic.client(ops.url("gate"), "wrong", ops.ca).models.list()
    with pytest.raises(openai.NotFoundError):
        traffic.ask(api, "another")
    with pytest.raises(openai.BadRequestError, match="2048 tokens"):
        traffic.ask(api, SERVED, traffic.say("word " * 3000))
    with pytest.raises(openai.APIStatusError, match="1048576 bytes"):
        traffic.ask(api, SERVED, traffic.say("word " * 300_000))
    assert traffic.ask(api, SERVED, traffic.say("word " * 3000), extra_body={"truncate_prompt_tokens": 200}) is not None


def test_no_route_of_the_engine_runs_the_model_without_a_key(ops):
    listed = set(re.findall(r"Route: (\S+), Methods: (.+)", ops.host("large").check_output("journalctl -u %s", UNIT)))
    ops.host("large").check_output("systemctl stop cpuserve-watchdog && sleep 2")  # its own requests would count
    before = counters(ops, "request_success")
    large, port = ops.bench.container("large").address, ops.instances("large")[0]["port"]
    body = f'{{"model": "{SERVED}", "prompt": "Hi", "messages": [{{"role": "user", "content": "Hi"}}]}}'
    curl = "curl -sk -m 10 -o /dev/null -w '%%{http_code}' -H 'Content-Type: application/json' -X %s -d %s %s"
    for base, closed in ((ops.url("gate"), "401"), (ops.url("large"), "401"), (f"http://{large}:{port}", "000")):
        for path, methods in listed:
            method = min(methods.replace(",", " ").split())
            status = ops.host("medium").run(curl, method, body, base + re.sub(r"\{\w+\}", "x", path)).stdout
            assert status == ("200" if path == "/health" and closed == "401" else closed), (base, path)
    print(f"\n{len(listed)} routes tried at each of three addresses.")
    assert ("/invocations", "POST") in listed
    assert counters(ops, "request_success") == before
    ops.host("large").check_output("systemctl start cpuserve-watchdog")


def chat_in_turns(ops, api, seed):
    """Seven conversations, interleaved over four turns, three at a time."""
    chats, waits = traffic.conversations(seed, 7, 330), []
    before = [counters(ops, name) for name in ("prefix_cache_hits", "request_success")]
    for turn in range(4):
        with traffic.ThreadPoolExecutor(3) as pool:
            replies = list(pool.map(lambda chat: traffic.stream(api, SERVED, chat, 4), chats))
        waits += [seconds for _text, seconds in replies if turn]
        for chat in chats:
            # The same history for every contender, so that their hits can be compared.
            chat += [{"role": "assistant", "content": "Noted."}, *traffic.say("Go on. " * 20)]
    after = [counters(ops, name) for name in ("prefix_cache_hits", "request_success")]
    hits, served = ([new - old for old, new in zip(*pair, strict=True)] for pair in zip(before, after, strict=True))
    wait = statistics.median(waits)
    print(f"\n{seed}: {sum(hits):.0f} tokens hit, requests {served}, later turns' median first token {wait:.2f} s")
    return sum(hits), served


def test_conversations_keep_their_cache(ops, api):
    host = ops.host("large")
    hits, served = chat_in_turns(ops, api, "ours")
    host.check_output(f"cp {BACKEND} /root/ours.cfg")
    contenders = {"turn": "/stick match/d; s/leastconn/roundrobin/", "lone": "/server default-1/s/$/ disabled/"}
    others = {}
    for name, edit in contenders.items():
        host.check_output(f"sed %s /root/ours.cfg > {BACKEND} && systemctl restart cpuserve-gateway && sleep 4", edit)
        others[name] = chat_in_turns(ops, api, name)[0]
    host.check_output(f"cp /root/ours.cfg {BACKEND} && systemctl restart cpuserve-gateway && sleep 4")
    assert hits >= 0.9 * others["lone"] > 0
    assert min(served) >= sum(served) / 4


@pytest.mark.parametrize(("policy", "admitted"), [("reject", 8), ("queue", 24)])
def test_ten_times_the_planned_concurrency(ops, api, policy, admitted):
    before = ops.starts("large")
    ops.play("deploy", vllm_overflow=policy)
    for where, client in (("fleet", api), ("host", traffic.client(ops.url("large"), API_KEY, ops.ca))):
        errors = [outcome for outcome in traffic.burst(client, SERVED, 80, 48) if isinstance(outcome, Exception)]
        print(f"\n{policy} at the {where} gateway: {80 - len(errors)} completed, {len(errors)} refused.")
        assert admitted <= 80 - len(errors) < 80
        assert all(
            isinstance(error, openai.RateLimitError) and "8 requests at once" in error.message for error in errors
        )
        assert all(error.response.headers["Retry-After"] for error in errors)
    assert ops.starts("large") == before
    assert Endpoint(ops.url("gate"), ca_file=ops.ca).request("/health")[0] == 200
