"""Load from the official OpenAI client."""

import random
import ssl
import threading
import time
import uuid
from collections import Counter, namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import openai

from support.local import wait_until

WORDS = ["river", "stone", "market", "window", "garden", "letter", "summer", "engine", "forest", "doctor", "bridge"]
LONGEST_LOAD_SECONDS = 1500
# For the stand-in. Each token costs the client, both gateways and the engine some CPU, which the playbooks need.
HALF_A_SECOND = {"tokens": 5, "extra_body": {"token_seconds": 0.1}}
End = namedtuple("End", "started ended error")


def client(url, key="none", ca=None):
    http = openai.DefaultHttpxClient(verify=ssl.create_default_context(cafile=ca), trust_env=False)
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=600, http_client=http)


def say(text):
    return [{"role": "user", "content": text}]


def ask(api, model, messages=None, tokens=4, **options):
    reply = api.chat.completions.create(model=model, messages=messages or say("Hello"), max_tokens=tokens, **options)
    return reply.choices[0].message.content


def stream(api, model, messages=None, tokens=8, **options):
    """The text, and the seconds to its first token. A stream that ends without a finish reason has failed."""
    started, first, text, finished, chunk = time.monotonic(), None, "", False, None
    request = {"model": model, "messages": messages or say("Count from one to fifty."), "max_tokens": tokens}
    for chunk in api.chat.completions.create(**request, **options, stream=True):
        first = first or time.monotonic() - started
        text += chunk.choices[0].delta.content or ""
        finished = finished or bool(chunk.choices[0].finish_reason)
    if not finished:
        raise RuntimeError(f"the stream was cut at {time.strftime('%T')}, after {text!r}, in {chunk and chunk.id}")
    return text, first


def burst(api, model, count, tokens, **extra):
    """Each request's text, or its error."""
    start = threading.Barrier(count)

    def one(number):
        start.wait()
        try:
            return ask(
                api, model, say(f"Request {number}: count to fifty."), tokens, extra_body={"ignore_eos": True, **extra}
            )
        except openai.APIError as error:
            return error

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(one, range(count)))


@contextmanager
def steady_load(api, model, clients, tokens=8, at_least=1, distinct=False, ends=None, **options):
    """Streams while the block runs, and on to ``at_least`` requests. Yields counters of answers and failures.

    The list ``ends`` gets each request's start, its end and its error, if any.
    """
    answers, failures, done = Counter(), Counter(), threading.Event()
    deadline, counting = time.monotonic() + LONGEST_LOAD_SECONDS, threading.Lock()

    def keep_asking():
        while not done.is_set() and time.monotonic() < deadline:
            started, messages = time.monotonic(), say(f"Count to fifty. {uuid.uuid4()}") if distinct else None
            try:
                counter, outcome = answers, stream(api, model, messages, tokens, **options)[0]
            except Exception as error:
                counter, outcome = failures, repr(error)
            with counting:
                counter[outcome] += 1
                if ends is not None:
                    ends.append(End(started, time.monotonic(), outcome if counter is failures else None))
            time.sleep(0.2 if counter is failures else 0)

    with ThreadPoolExecutor(clients) as pool:
        for _ in range(clients):
            pool.submit(keep_asking)
        try:
            yield answers, failures
            wait_until(lambda: sum([*answers.values(), *failures.values()]) >= at_least, 600)
        finally:
            done.set()


@contextmanager
def unbroken_load(api, models, clients=2):
    with ExitStack() as stack:
        loads = [stack.enter_context(steady_load(api, model, clients, **HALF_A_SECOND)) for model in models]
        yield
    print(f" {sum(answers.total() for answers, _failures in loads)} answered ", end="")
    assert [failures for _answers, failures in loads] == [{}] * len(models)


def conversations(seed, count, words):
    """Distinct first turns; every other one follows a system message that they share."""
    chance = random.Random(seed)
    system = [{"role": "system", "content": "Answer briefly."}]
    return [
        system * (n % 2) + say(f"Notes {seed} {n}: " + " ".join(chance.choices(WORDS, k=words))) for n in range(count)
    ]


def next_turns(api, model, chats, **options):
    """Takes a turn in each conversation, a few at a time. Returns each answer with its response's headers."""

    def turn(chat):
        request = {"model": model, "messages": chat, "max_tokens": 1, "extra_body": {"token_seconds": 0.001}}
        reply = api.chat.completions.with_raw_response.create(**request | options)
        text = reply.parse().choices[0].message.content
        chat += [{"role": "assistant", "content": text}, *say("And then?")]
        return text, reply.headers

    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(turn, chats))
