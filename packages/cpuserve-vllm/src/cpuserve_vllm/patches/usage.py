"""Counts requests, waits and tokens by team, and logs each request under the gateway's id.

A streamed answer states its tokens only if the client asks, so they are counted where the engine hands them over, and
the answer is left alone.

This is a feature, so no fix ends it. It goes if vLLM's own metrics gain a label that a request's header sets.
"""

from __future__ import annotations

import functools
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from prometheus_client import Counter

from .. import usage_log
from . import middleware

# No request waits longer at two gateways, so anything beyond it comes from a wrong clock.
LONGEST_WAIT_SECONDS = 2 * 86400


@dataclass
class Tally:
    prompt: int = 0
    answer: int = 0


_tally: ContextVar[Tally] = ContextVar("tally")


def register() -> None:
    if not middleware.add(Accounting):
        return
    from vllm.v1.engine.async_llm import AsyncLLM

    AsyncLLM.generate = counted(AsyncLLM.generate)  # type: ignore[method-assign]
    AsyncLLM.encode = counted(AsyncLLM.encode)  # type: ignore[method-assign]


def counted(method: Callable[..., Any]) -> Callable[..., AsyncGenerator[Any, None]]:
    @functools.wraps(method)
    async def counting(engine: Any, *args: Any, **options: Any) -> AsyncGenerator[Any, None]:
        tally, is_first = _tally.get(Tally()), True
        # Of each choice, for where every output repeats the tokens so far.
        lengths: dict[int, int] = {}
        settings = args[1] if len(args) > 1 else options.get("sampling_params")
        in_pieces = getattr(getattr(settings, "output_kind", None), "name", "") == "DELTA"
        # Closing it is what stops the engine when a client hangs up.
        async with aclosing(method(engine, *args, **options)) as outputs:
            async for output in outputs:
                if is_first:
                    tally.prompt += len(output.prompt_token_ids or ())
                    is_first = False
                for choice in output.outputs if isinstance(output.outputs, list) else ():
                    tally.answer += len(choice.token_ids) - (0 if in_pieces else lengths.get(choice.index, 0))
                    lengths[choice.index] = len(choice.token_ids)
                yield output

    return counting


class Accounting:
    """ASGI middleware. A request that did not come through the gateway, such as the watchdog's, is not counted."""

    def __init__(self, app: Any) -> None:
        self.app = app
        labels = ["team", "model"]
        self.requests = Counter("cpuserve_team_requests", "Requests that reached the engine.", [*labels, "status"])
        self.wait = Counter("cpuserve_team_wait_seconds", "From the first gateway to the engine.", labels)
        self.tokens = Counter("cpuserve_team_tokens", "Tokens of prompts and of answers.", [*labels, "kind"])

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope.get("headers", ())}
        if "x-cpuserve-team" not in headers:
            await self.app(scope, receive, send)
            return
        team, name = headers["x-cpuserve-team"], headers.get("x-cpuserve-name", "")
        # It stays 500 if the handler raises, as the client then sees.
        tally, status, waited = Tally(), 500, _seconds_since(headers.get("x-cpuserve-arrived", ""))
        _tally.set(tally)

        async def noting_status(message: Any) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, noting_status)
        finally:
            # The guard has turned a stranger away, whose headers say whatever it likes.
            if status != HTTPStatus.FORBIDDEN:
                model = unquote(name)
                self.requests.labels(team, model, status).inc()
                self.wait.labels(team, model).inc(waited)
                self.tokens.labels(team, model, "prompt").inc(tally.prompt)
                self.tokens.labels(team, model, "answer").inc(tally.answer)
                usage_log.record(team, model, waited, tally.prompt, tally.answer)
                figures = f"status={status} prompt_tokens={tally.prompt} answer_tokens={tally.answer}"
                print(f"id={headers.get('x-request-id')} key={team} model={name} {figures}", flush=True)


def _seconds_since(milliseconds: str) -> float:
    if not (milliseconds.isdecimal() and len(milliseconds) < 16):
        return 0
    seconds = time.time() - int(milliseconds) / 1000
    return seconds if 0 < seconds < LONGEST_WAIT_SECONDS else 0
