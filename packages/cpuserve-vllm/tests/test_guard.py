import asyncio
import json
import os
import socket
from types import SimpleNamespace

import pytest

from cpuserve_vllm import guard
from cpuserve_vllm.patches import error_text, teams

ONE, OTHER = guard.Team("one", 0), guard.Team("other", 0)
CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"


def checked(body, path=CHAT, team=ONE):
    return json.loads(
        guard.checked(body if isinstance(body, bytes) else json.dumps(body).encode(), path, "a%20b", team)
    )


def test_the_kernel_names_the_user_of_a_live_connection_alone():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        ends = client.getsockname(), server.getsockname()
        assert guard.owner_of(*ends) == os.getuid()
        assert guard.owner_of(server.getsockname(), ("127.0.0.1", 1)) is None
        client.close()
        assert guard.owner_of(*ends) is None


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (CHAT, {"n": 129}, "129 choices"),
        (CHAT, {"n": "1_000"}, "1000 choices"),
        (COMPLETIONS, {"n": 100, "prompt": ["a"] * 21}, "2100 sequences"),
        (COMPLETIONS, {"n": "nan", "prompt": [[1]] * 2049}, "2049 sequences"),
        (EMBEDDINGS, {"input": ["a"] * 2049}, "2049 sequences"),
        ("/v2/rerank", {"query": "a", "documents": [{"text": "a"}] * 2049}, "2049 sequences"),
        (CHAT, {"stop_token_ids": list(range(257))}, "257 entries in stop_token_ids"),
        ("/v1/messages", {"stop_sequences": ["a" * 1025]}, "1025 characters"),
        (CHAT, {"model": "adapter"}, "another model"),
        (CHAT, '{"model": "adapter"}'.encode("utf-16"), "another model"),
        (CHAT, b'{"model": "a b", "model": "adapter"}', "another model"),
        (CHAT, [], "not a JSON object"),
        (CHAT, b'{"n": ' + b"1" * 5000 + b"}", "digits"),
    ],
)
def test_what_is_refused(path, body, words):
    with pytest.raises(ValueError, match=words):
        checked(body, path)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (EMBEDDINGS, {"input": ["a"] * 2048}),
        (COMPLETIONS, {"prompt": [5] * 9000, "n": 128, "stop": ["\n"] * 8}),
        (CHAT, {"messages": [{"role": "user", "content": "\ud800é"}] * 3000, "n": 2}),
    ],
)
def test_what_real_clients_send_arrives_as_it_was(path, body):
    assert checked(body, path).items() >= {**body, "model": "a b"}.items()


def test_n_is_held_to_the_teams_own_limit():
    with pytest.raises(ValueError, match="the limit is 4"):
        checked({"n": 5}, team=guard.Team("narrow", 4))


def test_no_salt_or_uuid_of_a_clients_leads_to_another_teams_cache():
    image = {"messages": [{"content": [{"type": "image_url", "image_url": None, "uuid": "1"}, {"uuid": "1"}]}]}
    own = checked(image)
    theirs = [checked(image | {"cache_salt": salt}, team=OTHER) for salt in (None, "one", own["cache_salt"])]
    assert checked(image) == own
    assert len({body["cache_salt"] for body in (own, *theirs)}) == 4
    picture, plain = theirs[0]["messages"][0]["content"]
    assert (picture == own["messages"][0]["content"][0], plain) == (False, {"uuid": "1"})


def test_a_sequence_is_salted_on_a_route_that_drops_the_requests_salt():
    def salt(team):
        guard.team.set(team)
        teams.salting(lambda _request: None)(request := SimpleNamespace(cache_salt=None))
        return request.cache_salt

    assert salt(ONE) == salt(ONE) != salt(OTHER) is not None
    assert salt(None) is None


@pytest.mark.parametrize(("at_once", "choices", "most"), [(0, 1, 8), (3, 1, 3), (4, 2, 4), (3, 2, 2)])
def test_a_list_takes_only_its_teams_places_and_another_team_passes_it(at_once, choices, most):
    engine = SimpleNamespace(vllm_config=SimpleNamespace(scheduler_config=SimpleNamespace(max_num_seqs=4)))
    running, counts, order = [], [], []

    @teams.in_turn
    async def generate(_engine, name, settings):
        running.extend([name] * settings.n)
        counts.append(running.count("list"))
        order.append(name)
        await asyncio.sleep(0)
        del running[: settings.n]
        yield SimpleNamespace(finished=True)

    async def ask(name, team):
        guard.team.set(team)
        # It never asks for more, as a stream whose client has stopped reading.
        kept.append(generate(engine, name, SimpleNamespace(n=choices)))
        await anext(kept[-1])

    async def both():
        await asyncio.gather(*(ask("list", guard.Team("one", at_once)) for _ in range(50)), ask("other", OTHER))

    kept = []
    asyncio.run(asyncio.wait_for(both(), 30))
    assert (max(counts), len(order), order.index("other") <= most) == (most, 51, True)


def test_an_error_repeats_only_the_start_of_a_clients_text():
    from vllm.entrypoints.serve.exception_handling import error_response, utils

    error_text.register()
    for module in (error_response, utils):
        assert module.sanitize_message("No such role: " + "/a" * 8000) == "No such role: " + "/a" * 100 + "..."
        assert module.sanitize_message("See /opt/x/y.py") == "See <path>"


@pytest.mark.parametrize("path", [CHAT, "/v1/responses", "/v1/messages"])
def test_tools_are_refused_where_nothing_would_parse_a_call(path, monkeypatch):
    tools = {"tools": [{"name": "a"}]}
    assert checked(tools, path)["tools"]
    monkeypatch.setenv("CPUSERVE_TOOLS", "off")
    with pytest.raises(ValueError, match="vllm_tool_parser"):
        checked(tools, path)
    assert all(checked(body, path) for body in ({"tools": []}, tools | {"tool_choice": "none"}))


@pytest.mark.parametrize("key", guard.ANSWER_LIMITS)
def test_a_limit_on_the_answer_is_only_an_upper_bound(key, monkeypatch):
    monkeypatch.setenv("CPUSERVE_LENGTH", "2048")
    assert [checked({key: asked})[key] for asked in (32000, 100, None, "many")] == [2048, 100, None, "many"]


@pytest.mark.parametrize("asked", [{"store": True}, {"previous_response_id": "resp_1"}, {"conversation": {"id": "c"}}])
def test_no_response_is_stored(asked):
    with pytest.raises(ValueError, match="responses are not stored"):
        checked(asked, "/v1/responses")
    assert checked({"previous_response_id": None}, "/v1/responses")["store"] is False


def test_a_stream_of_the_responses_api_begins_with_its_first_output_and_loses_nothing():
    kinds = ("created", "in_progress", "output_item.added", "completed")
    events = [
        {"type": "http.response.body", "body": f"event: response.{kind}\ndata: {{}}\n\n".encode()} for kind in kinds
    ]
    messages, sent, counts = [{"type": "http.response.start"}, *events], [], []

    async def note(message):
        sent.append(message)

    async def answer():
        send = guard.after_a_token(note)
        for message in messages:
            await send(message)
            counts.append(len(sent))

    asyncio.run(answer())
    assert (sent, counts) == (messages, [0, 0, 0, 4, 5])
