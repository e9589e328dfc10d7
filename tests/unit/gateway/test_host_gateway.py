"""Real HAProxy with the generated files, in front of stand-in engines."""

import http.client
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._gateway.listener import url_of
from ansible_collections.cpuserve.llm.plugins.module_utils._service.proof import Endpoint, Expected, prove
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.interface import interface_for
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.gateway import host_gateway
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.gateway import GatewaySettings
from lab.models import TINY, write_model
from support import contract, local, planning, traffic

KEY = "s3cret 'a\" %ci $HOME, #b\\"
ODD = 'a/b "é" 模型 %ci $x #<y>\'\\'
SERVICES = {"chat": {"served_names": ["chat"], "replicas": 2}, "odd": {"served_names": [ODD, "alias"]}}
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("model"))
    options = {"services": SERVICES, "concurrency": 4, "port": local.free_port()}
    planned = planning.plan(served=planning.model(TINY), **options)
    instances = [instance for service in planned["services"].values() for instance in service["instances"]]
    with ExitStack() as stack:
        for instance in instances:
            stack.enter_context(local.standin(folder, instance))
        for instance in instances:
            local.wait_until_healthy(instance["port"])
        yield planned


@contextmanager
def gateway(plan, states=None, **variables):
    variables = {"port": local.free_port(), "api_keys": {"old": "another-key", "app": KEY}, **variables}
    listener = GatewaySettings(**variables).listener()
    planned = {
        "plan": plan,
        "states": states or {},
        "listener": listener,
        "address": "here",
        "keeps_gateway": False,
    }
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, local.haproxy(host_gateway(planned, variables), Path(folder)):
        api = traffic.client(url_of(listener), KEY)
        api.url, api.port, api.log = url_of(listener), listener["port"], Path(folder, "log")
        yield api


@pytest.fixture(scope="module")
def api(plan):
    with gateway(plan) as client:
        yield client


def post(api, body, path=CHAT, headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", api.port, timeout=30)
    connection.request("POST", path, body, {"Authorization": f"Bearer {KEY}"} if headers is None else headers)
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def replica(answer):
    return int(answer.split()[0].partition(":")[2])


def test_the_standin_keeps_the_contract(plan):
    contract.check_api(Endpoint(f"http://127.0.0.1:{plan['services']['chat']['instances'][0]['port']}"), "chat")


def test_the_probe_holds_an_engine_to_its_plan_and_to_the_operators_probes(plan):
    instance = plan["services"]["chat"]["instances"][0]

    def probe(**expected):
        return prove(
            Endpoint(f"http://127.0.0.1:{instance['port']}"),
            Expected("chat", interface_for("chat"), **expected),
            None,
            5,
            print,
        )

    body = {"messages": traffic.say("Hi")}
    assert probe(kv_blocks=instance["kv_blocks"], probes=[{"body": body, "contains": "word"}])["kv_blocks"] == 4096
    with pytest.raises(OperatorError, match="kv_blocks is 4096, but the plan's is 4095"):
        probe(kv_blocks=4095)
    with pytest.raises(OperatorError, match="The probe polite does not contain 'please'"):
        probe(probes=[{"name": "polite", "body": body, "contains": "please"}])


def test_requests_go_by_model_name_even_after_long_messages(api, plan):
    odd_port = plan["services"]["odd"]["instances"][0]["port"]
    assert [model.id for model in api.models.list()] == ["chat", ODD, "alias"]
    assert replica(traffic.ask(api, "alias", traffic.say("é\n" * 200_000))) == odd_port
    assert replica(traffic.ask(api, ODD)) == odd_port != replica(traffic.ask(api, "chat"))
    with pytest.raises(openai.NotFoundError, match="No such model"):
        traffic.ask(api, "Chat")


def test_a_name_in_any_json_spelling(api):
    escaped = json.dumps({"model": ODD, "messages": []})
    for body in (escaped, escaped.replace("a/b", "a\\/b"), escaped.replace("<y>", "\\u003cy\\u003e")):
        assert post(api, body)[0] == 200


@pytest.mark.parametrize("depth", [21, 500])
def test_deep_json_before_the_model(api, depth):
    tools = '{"a": [' * (depth // 2) + '{"model": "chat"}' + "]}" * (depth // 2)
    assert post(api, f'{{"tools": {tools}, "max_tokens": 1, "model": "alias"}}')[0] == 200


json_values = st.recursive(
    st.none() | st.integers() | st.text('"\\{}[],: é\U0001f600') | st.just("model"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["model", '"', "\\"]), inner),
)


@settings(max_examples=100)
@given(json_values, json_values, st.booleans(), st.none() | st.just("\t"))
def test_the_model_is_found_among_any_other_values(api, before, after, escaped, indent):
    body = {"before": before, "model": ODD, "max_tokens": 0, "after": after}
    assert post(api, json.dumps(body, ensure_ascii=escaped, indent=indent).encode())[0] == 200


@pytest.mark.parametrize("body", ["", "{", "[]", '{"model": 5}', '{"messages": []}'])
def test_a_request_without_a_model_gets_json(api, body):
    status, reply = post(api, body)
    assert (status, reply["error"]["type"]) in ((400, "invalid_request_error"), (404, "invalid_request_error"))


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer "}, {"Authorization": f"Bearer {KEY[:-1]}"}])
def test_nothing_runs_without_the_key(api, headers):
    assert post(api, '{"model": "chat"}', headers=headers)[1]["error"]["code"] == "invalid_api_key"


def test_the_log_has_the_label_and_not_the_key(api):
    assert post(api, '{"model": "chat"}', headers={"x-api-key": "another-key"})[0] == 200
    local.wait_until(lambda: "key=old" in api.log.read_text())
    assert "another-key" not in api.log.read_text()


@pytest.mark.parametrize(
    "path", ["/invocations", "/metrics", "/scale_elastic_ep", "/v1/models/../../invocations", f"{CHAT}/batch"]
)
def test_other_routes_are_closed_even_with_a_key(api, path):
    assert post(api, '{"model": "chat"}', path)[1]["error"]["code"] == "unknown_url"


@pytest.mark.parametrize("mib", [1, 2, 30])
def test_an_oversize_request_is_told_the_limit(api, mib):
    with pytest.raises(openai.APIStatusError, match="limit of 1048576 bytes") as caught:
        traffic.ask(api, "chat", traffic.say("x" * (mib << 20)))
    assert caught.value.status_code == 413


@pytest.mark.parametrize("mib", [1, 2, 30])
def test_our_own_client_reads_a_refusal_that_comes_before_its_upload_ends(api, mib):
    status, text = Endpoint(f"http://127.0.0.1:{api.port}", KEY).request(CHAT, {"prompt": "." * (mib << 20)})
    assert (status, "limit of 1048576 bytes" in text) == (413, True), text


def test_chunked_uploads_work_up_to_the_limit(api):
    assert post(api, iter([b'{"messages": [], ', b'"model": "chat"}']))[0] == 200
    assert post(api, iter([b'{"model": "chat", "x": "', b"x" * (1 << 20), b'"}']))[0] == 413


def test_a_stream_is_passed_on_before_it_ends(api, plan):
    """The engine has made only some of its tokens when the first arrives."""
    engine = Endpoint(f"http://127.0.0.1:{plan['services']['odd']['instances'][0]['port']}")

    def generated():
        return float(engine.request("/metrics")[1].split()[-1])

    before = generated()
    with api.chat.completions.create(model="alias", messages=traffic.say("Hi"), max_tokens=400, stream=True) as chunks:
        next(chunks)
        assert generated() - before < 400


@pytest.mark.parametrize("shape", [str, lambda text: f"模型\n{text}", lambda text: [{"type": "text", "text": text}]])
def test_a_conversation_stays_on_its_replica(api, shape):
    chats = traffic.conversations(repr(shape("")), 7, 20)
    homes = [set() for _ in chats]
    for chat in chats:
        chat[-1]["content"] = shape(chat[-1]["content"])
    for _turn in range(3):
        for chat, home in zip(chats, homes, strict=True):
            answer = post(api, json.dumps({"messages": chat, "model": "chat", "max_tokens": 1}))[1]["choices"][0][
                "message"
            ]
            home.add(replica(answer["content"]))
            chat += [answer, *traffic.say("And then?")]
    assert {len(home) for home in homes} == {1}
    assert len(set.union(*homes)) == 2


def agents_turns(path, task):
    """As agents send them: all open alike, and the mark for a client's cache moves from turn to turn."""
    if path == "/v1/messages":
        parts = [{"type": "text", "text": text} for text in ("<reminder>The same for all.</reminder>", task)]
        first = [{"role": "user", "content": [parts[0], parts[1] | {"cache_control": {"type": "ephemeral"}}]}]
        turn = [{"role": "assistant", "content": "Yes"}, *traffic.say("More")]
        return [{"messages": first}, *({"messages": [{"role": "user", "content": parts}, *turn * n]} for n in (1, 2))]
    turn = [{"type": "function_call", "name": "ls"}, {"type": "function_call_output", "output": "a"}]
    if task.endswith(("0", "1", "2")):
        return [{"input": task}, *({"input": [*traffic.say(task), *turn * n]} for n in (1, 2))]
    opening = [{"role": "developer", "content": "Rules"}, *traffic.say("The same for all."), *traffic.say(task)]
    return [{"input": [*opening, *turn * n]} for n in range(3)]


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/messages"])
def test_an_agent_stays_on_its_replica(api, path):
    agents, endpoint = [agents_turns(path, f"Task {number}") for number in range(7)], Endpoint(api.url, KEY)
    homes = [set() for _ in agents]
    for bodies in zip(*agents, strict=True):
        for body, home in zip(bodies, homes, strict=True):
            reply = json.loads(endpoint.request(path, {**body, "model": "chat", "max_tokens": 1})[1])
            home.add(replica(reply["choices"][0]["text"]))
    assert {len(home) for home in homes} == {1}
    assert len(set.union(*homes[3:])) == 2


def test_a_hot_conversation_spills_over(api):
    chat = [*traffic.say("The same for all"), {"role": "assistant", "content": "Yes"}, *traffic.say("More")]
    traffic.ask(api, "chat", chat)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: traffic.ask(api, "chat", chat, 60), range(4)))
    assert len(set(map(replica, answers))) == 2


@pytest.mark.parametrize(
    ("policy", "admitted", "words"), [("reject", 4, "4 requests at once."), ("queue", 12, "and 8 waiting")]
)
def test_ten_times_the_planned_load(plan, policy, admitted, words):
    with gateway(plan, overflow=policy) as api:
        outcomes = traffic.burst(api, "chat", 40, 75)
    errors = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    assert admitted <= 40 - len(errors) < 40
    assert all(isinstance(error, openai.RateLimitError) and words in error.message for error in errors)
    assert all(error.response.headers["Retry-After"] == "5" for error in errors)


def test_the_queue_is_bounded_in_time(plan):
    with gateway(plan, queue_timeout=1) as api:
        errors = [outcome for outcome in traffic.burst(api, "chat", 8, 150) if not isinstance(outcome, str)]
    assert [(error.status_code, error.code, error.response.headers["Retry-After"]) for error in errors] == [
        (503, "queue_timeout", "10")
    ] * 4


def test_a_drained_service_is_unavailable_and_the_other_serves(plan):
    with gateway(plan, {"odd": "drained"}) as api:
        assert traffic.ask(api, "chat")
        health = [Endpoint(api.url).request(f"/health{own}")[0] for own in ("", "/services/chat", "/services/odd")]
        assert health == [200, 200, 503]
        with pytest.raises(openai.InternalServerError, match="No replica of this model"):
            traffic.ask(api, "alias")
