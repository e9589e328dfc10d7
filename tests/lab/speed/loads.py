"""The requests that every contender gets, over HTTP, and what is kept of the answers."""

import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from lab.speed.servers import AT_ONCE, SERVED


class Load(NamedTuple):
    """Continues running text, to a fixed length."""

    at_once: int
    prompt_tokens: int
    answer_tokens: int

    def bodies(self, texts, turn):
        stream = itertools.islice(itertools.cycle(texts["stream"]), turn * AT_ONCE * self.prompt_tokens, None)
        prompts = [list(itertools.islice(stream, self.prompt_tokens)) for _ in range(self.at_once)]
        return [{"prompt": prompt, "max_tokens": self.answer_tokens, "ignore_eos": True} for prompt in prompts]


class Task(NamedTuple):
    """One question. The model ends its answer, since one that is forced on repeats itself and flatters speculation."""

    name: str

    def bodies(self, texts, _turn):
        return [{"prompt": texts["tasks"][self.name], "max_tokens": 64}]


# The lengths of the presets chat and rag.
LOADED, ALONE, LONG = Load(AT_ONCE, 512, 128), Load(1, 512, 256), Load(1, 7680, 1)
FOR_QUALITY = Load(AT_ONCE, 128, 96)


def send(server, bodies):
    """All at once, and greedily. Returns the replies and the output tokens a second."""

    def ask(body):
        request = {"model": SERVED, "temperature": 0, **body, **server.uncached()}
        status, text = Endpoint.local(server.port).request("/v1/completions", request, 3600)
        if status != 200:
            raise RuntimeError(f"a request failed with HTTP {status}: {text[:300]}")
        return json.loads(text)

    started = time.monotonic()
    with ThreadPoolExecutor(len(bodies)) as pool:
        replies = list(pool.map(ask, bodies))
    return replies, sum(reply["usage"]["completion_tokens"] for reply in replies) / (time.monotonic() - started)


def answers_for_quality(server, texts):
    """Each answer's tokens, and the likeliest at each place. A contender may end its answers, or that would differ."""
    bodies = [body | server.logprobs | {"ignore_eos": False} for body in FOR_QUALITY.bodies(texts, 0)]
    replies, _rate = send(server, bodies)
    return [
        {"prompt": body["prompt"], **_tokens(reply["choices"][0])} for body, reply in zip(bodies, replies, strict=True)
    ]


def _tokens(choice):
    if "logprobs" not in choice:
        return {"tokens": choice["token_ids"], "likely": []}
    if places := choice["logprobs"].get("content"):
        likely = [{token["id"]: token["logprob"] for token in place["top_logprobs"]} for place in places]
        return {"tokens": [place["id"] for place in places], "likely": likely}
    places = choice["logprobs"]["top_logprobs"]
    return {
        "tokens": [int(name.removeprefix("token_id:")) for name in choice["logprobs"]["tokens"]],
        "likely": [{name.removeprefix("token_id:"): logprob for name, logprob in place.items()} for place in places],
    }
