"""The behaviour of real vLLM that the collection rests on. The stand-in must pass the same checks."""

import json
import re

import httpx2
import pytest

CHAT = "/v1/chat/completions"


def check_api(endpoint, model):
    question = {"model": model, "messages": [{"role": "user", "content": "Count from one to fifty."}], "max_tokens": 4}
    assert endpoint.request("/health") == (200, "")

    status, text = endpoint.request(CHAT, question, 120)
    reply = json.loads(text)
    assert (status, reply["usage"]["completion_tokens"], reply["choices"][0]["finish_reason"]) == (200, 4, "length")
    assert reply["choices"][0]["message"]["content"]

    *events, last = re.findall(r"^data: (.*)$", endpoint.request(CHAT, question | {"stream": True}, 120)[1], re.M)
    assert last == "[DONE]"
    assert [json.loads(event)["choices"][0]["finish_reason"] for event in events][-2:] == [None, "length"]

    # The watchdog names no model, and tells progress by this counter.
    before = _generated(endpoint)
    assert endpoint.request("/v1/completions", {"prompt": ".", "max_tokens": 1}, 120)[0] == 200
    assert _generated(endpoint) > before
    assert re.search(
        r'^vllm:cache_config_info\{.*block_size="128".*num_gpu_blocks="\d+"', endpoint.request("/metrics")[1], re.M
    )

    assert endpoint.request(CHAT, question | {"model": "another"})[0] == 404
    status, text = endpoint.request("/v1/completions", {"model": model, "prompt": "a " * 9000}, 120)
    assert (status, "maximum context length" in json.loads(text)["error"]["message"]) == (400, True)


def _generated(endpoint):
    return float(re.search(r"^vllm:generation_tokens_total\S* (\S+)", endpoint.request("/metrics")[1], re.M)[1])


def first_answer(gateway, model, stream, **extra):
    body = {"model": model, "messages": [{"role": "user", "content": "Is it the end?"}], "stream": stream, **extra}
    return httpx2.post(gateway + CHAT, json=body, timeout=120, trust_env=False)


def check_failure(whole, streamed):
    """What a host's gateway makes of two requests whose engine dies before their first token."""
    assert (whole.status_code, streamed.status_code) == (500, 200)
    assert json.loads(streamed.text.partition("\n")[0].removeprefix("data: "))["error"]["code"] == 500
    assert [answer.headers.get("x-should-retry") for answer in (whole, streamed)] == ["false", "false"]


def check_benchmark(loads, output_tokens):
    """What the benchmark playbook makes of the engine's own `vllm bench serve`."""
    for load in loads:
        assert (load["failed"], load["completed"], len(load["conditions"])) == (0, load["requests"], 6)
        assert load["tokens_per_second"] == pytest.approx(load["requests_per_second"] * output_tokens, rel=0.01)
        assert 0 < load["first_token_ms"]["p50"] < load["request_ms"]["p50"] <= load["request_ms"]["p95"]
        assert load["per_token_ms"]["p50"] > 0
    assert loads
