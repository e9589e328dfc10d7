"""A host with only a model and the workload agent, behind a fleet gateway, as agents use it."""

import json
import random
import time

import openai
import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.module_utils._system.metrics import Metrics
from lab.benches import AGENTS
from support import clients, traffic

HOST, MODEL = "agentic", AGENTS["vllm_model"]
GATEWAY = Endpoint.local(AGENTS["vllm_gateway_port"])
API = traffic.client(GATEWAY.url)
ROUTES = CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
# These spare a compilation, which has no part in what they test.
EAGER = {"vllm_enforce_eager": True}
THINKER = EAGER | {"vllm_model": "HuggingFaceTB/SmolLM3-3B", "vllm_workload": "chat", "vllm_served_names": [MODEL]}


def test_the_parsers_are_inferred(ops):
    assert "The tool parser is granite4. The reasoning parser is none." in ops.play("deploy").output


@pytest.mark.parametrize("client", ["openai", "anthropic", "pydantic_ai", "openai_agents"])
def test_each_client_completes_a_loop(client):
    outcome = clients.tool_loop(client, GATEWAY.url, MODEL)
    assert (outcome["cities"], "17" in outcome["answer"]) == (["Oslo"], True), outcome


def test_a_coding_agent_reads_a_file_and_answers(tmp_path):
    (tmp_path / "port.txt").write_text("The server listens on port 4817.\n")
    events = clients.coding_agent(GATEWAY.url, MODEL, tmp_path, "Read the file port.txt. Which port does it name?")
    results = [event for event in events if event["type"] == "tool_execution_end"]
    assert "4817" in json.dumps(results), events[-1]
    assert events[-1]["messages"][-1]["stopReason"] == "stop"


def test_a_stored_response_is_refused_when_it_is_asked_for():
    with pytest.raises(openai.BadRequestError, match="responses are not stored"):
        API.responses.create(model=MODEL, input="Hello", store=True)


def test_a_parser_that_does_not_fit_fails_the_deploy(ops):
    ops.fail("its tool parser cannot read this model's calls", "deploy", vllm_tool_parser="granite", **EAGER)
    assert clients.tool_loop("openai", GATEWAY.url, MODEL)["cities"] == ["Oslo"]


def one_turn(path, instructions, history):
    """The seconds to the answer's one token."""
    body = {
        CHAT: {"messages": [{"role": "system", "content": instructions}, *history], "max_tokens": 1},
        RESPONSES: {"instructions": instructions, "input": history, "max_output_tokens": 1},
        MESSAGES: {"system": instructions, "messages": history, "max_tokens": 1},
    }[path]
    started = time.monotonic()
    status, text = GATEWAY.request(path, {"model": MODEL, **body}, 900)
    assert status == 200, text
    return time.monotonic() - started


def test_later_turns_find_their_prefix_on_one_of_two_replicas(ops):
    ops.play("deploy", vllm_replicas=2, **EAGER)

    def hits():
        pages = (Endpoint.local(replica["port"]).request("/metrics")[1] for replica in ops.instances(HOST))
        return sum(Metrics(page).total("vllm:prefix_cache_hits_total") for page in pages)

    for path in ROUTES:
        words, history, waits, before = random.Random(path), [], [], hits()
        instructions = " ".join(words.choices(traffic.WORDS, k=8000))
        for turn in range(5):
            history += traffic.say(" ".join(words.choices(traffic.WORDS, k=100)))
            waits.append(one_turn(path, instructions, history))
            history.append({"role": "assistant", "content": f"That was step {turn}."})
        print(f"\n{path}: {waits[0]:.1f} s at first, {waits[4]:.2f} s at the fifth turn: {waits[0] / waits[4]:.0f}x.")
        assert hits() - before > 4 * 7900


def test_thinking_has_its_own_field_and_tools_are_refused_without_a_parser(ops):
    ops.play("deploy", vllm_tool_parser="off", **THINKER)
    question = traffic.say("What is 2 + 3?")
    thinking = API.chat.completions.create(model=MODEL, messages=question, max_tokens=16).choices[0].message
    assert (bool(thinking.reasoning), "<think>" in thinking.reasoning, thinking.content) == (True, False, None)
    assert API.responses.create(model=MODEL, input=question, max_output_tokens=16).output[0].type == "reasoning"
    reply = GATEWAY.request(MESSAGES, {"model": MODEL, "messages": question, "max_tokens": 16}, 600)[1]
    assert json.loads(reply)["content"][0]["type"] == "thinking"
    direct = [{"role": "system", "content": "/no_think"}, *question]
    assert "5" in traffic.ask(API, MODEL, direct, 32, temperature=0)
    assert "5" in API.responses.create(model=MODEL, input=direct, max_output_tokens=32, temperature=0).output_text
    for path in ROUTES:
        status, text = GATEWAY.request(path, {"model": MODEL, "tools": [{"name": "a"}]})
        assert (status, "vllm_tool_parser" in text) == (400, True)
