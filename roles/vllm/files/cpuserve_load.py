"""A load generator for an engine that brings none, and no tokenizer either. Managed by cpuserve.llm.

For each line of its input, a JSON list of NAME=VALUE, it sends one load, writes a report, and prints an empty line.
"""

from __future__ import annotations

import http.client
import json
import os
import random
import ssl
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

# After a space, each is one token in the usual vocabularies.
WORDS = "the of and to in is that for it as with was on be by at this have from or one had not but what all were when"
# The address is the host's own, which its certificate does not name.
CLIENT = urllib.request.build_opener(
    urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
)


class Outcome(NamedTuple):
    error: str
    first_token: float = 0
    whole: float = 0
    prompt_tokens: int = 0
    answer_tokens: int = 0


def ask(order: dict[str, str], prompt: str) -> Outcome:
    body = {"model": order["model"], "prompt": prompt, "max_tokens": int(order["output_tokens"]), "ignore_eos": True}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    headers = {"Authorization": f"Bearer {os.environ.get('API_KEY', '')}", "Content-Type": "application/json"}
    request = urllib.request.Request(f"{order['url']}/v1/completions", json.dumps(body).encode(), headers)
    started, first, usage = time.monotonic(), 0.0, None
    try:
        with CLIENT.open(request) as answer:
            for line in answer:
                if line.startswith(b"data: {"):
                    first, usage = first or time.monotonic(), json.loads(line[6:]).get("usage") or usage
    except (OSError, http.client.HTTPException) as error:
        return Outcome(str(error))
    if not usage:
        return Outcome("The answer broke off.")
    return Outcome("", first - started, time.monotonic() - started, usage["prompt_tokens"], usage["completion_tokens"])


def run(order: dict[str, str]) -> dict[str, object]:
    chance = random.Random(order["seed"])

    def text(tokens: str) -> str:
        return "".join(f" {word}" for word in chance.choices(WORDS.split(), k=int(tokens)))

    prefixes = [text(order["prefix_tokens"]) for _ in range(int(order["prefixes"]))]
    prompts = [prefixes[index % len(prefixes)] + text(order["own_tokens"]) for index in range(int(order["requests"]))]
    started = time.monotonic()
    with ThreadPoolExecutor(int(order["concurrency"])) as pool:
        errors, firsts, wholes, read, written = zip(*pool.map(partial(ask, order), prompts))
    seconds = time.monotonic() - started
    return {
        "duration": seconds,
        "completed": errors.count(""),
        "request_throughput": errors.count("") / seconds,
        "output_throughput": sum(written) / seconds,
        "total_token_throughput": sum(read + written) / seconds,
        "errors": errors,
        "latencies": wholes,
        "ttfts": firsts,
        "output_lens": written,
    }


def main() -> None:
    for line in sys.stdin:
        order = dict(word.split("=", 1) for word in json.loads(line))
        Path(order["report"]).write_text(json.dumps(run(order)))
        print(flush=True)
