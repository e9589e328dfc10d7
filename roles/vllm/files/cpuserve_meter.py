"""Counts requests, waits and tokens by team from an engine's answers, for one that cannot. Managed by cpuserve.llm."""

from __future__ import annotations

import json
import threading
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import cpuserve_usage_log

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 640, "+Inf")
TOKENS = (1, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, 20000, 50000, 100000, "+Inf")
# A stream on these states its tokens only if it is asked to.
SILENT_STREAMS = ("/v1/chat/completions", "/v1/completions")
# No request waits longer at two gateways, so anything beyond it comes from a wrong clock.
LONGEST_WAIT_SECONDS = 2 * 86400

_samples: dict[str, float] = {}
_lock = threading.Lock()


def page() -> bytes:
    with _lock:
        return "".join(f"{series} {value}\n" for series, value in _samples.items()).encode()


def _add(name: str, value: float, **labels: object) -> None:
    text = ",".join(f"{key}={json.dumps(str(label), ensure_ascii=False)}" for key, label in labels.items())
    series = f"cpuserve_{name}{{{text}}}" if text else f"cpuserve_{name}"
    with _lock:
        _samples[series] = _samples.get(series, 0) + value


def _observe(name: str, value: float, edges: tuple[float | str, ...]) -> None:
    for edge in edges:
        _add(f"{name}_bucket", value <= float(edge), le=edge)
    _add(f"{name}_sum", value)
    _add(f"{name}_count", 1)


class Tally:
    """One request. One that did not come through the gateway, such as the watchdog's, has no team."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self._headers, self._arrived, self._first_event = headers, time.time(), 0.0
        self._unread, self._events, self._hides_usage = b"", 0, False
        self._usage: Counter[str] = Counter()
        # It stays 500 if the engine gives no answer.
        self.status, self.streams = 500, False

    def asking_for_usage(self, path: str, raw: bytes) -> bytes:
        body = json.loads(raw) if path in SILENT_STREAMS else {}
        options = body.get("stream_options") or {}
        self._hides_usage = bool(body.get("stream") and isinstance(options, dict) and not options.get("include_usage"))
        if self._hides_usage:
            return json.dumps(body | {"stream_options": options | {"include_usage": True}}).encode()
        return raw

    def passed_on(self, data: bytes) -> bytes:
        """What the client is to get of this piece of the answer. An empty piece is its end."""
        self._unread += data
        if not self.streams:
            return data
        if not data:
            rest, self._unread = self._unread, b""
            return rest
        *events, self._unread = self._unread.split(b"\n\n")
        return b"".join(event + b"\n\n" for event in events if self._is_for_the_client(event.partition(b"data:")[2]))

    def _is_for_the_client(self, data: bytes) -> bool:
        if data:
            self._events, self._first_event = self._events + 1, self._first_event or time.time()
        return not (b'"usage"' in data and self._read(data).get("choices") == [] and self._hides_usage)

    def _read(self, data: bytes) -> Any:
        """The three APIs each have their own place and names for the tokens."""
        with suppress(ValueError, AttributeError, TypeError):
            reply = json.loads(data)
            usage = (reply.get("response") or reply.get("message") or reply).get("usage") or {}
            details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
            reused = usage.get("cache_read_input_tokens") or 0
            self._usage |= Counter(
                prompt=(usage.get("prompt_tokens") or usage.get("input_tokens") or 0) + reused,
                answer=usage.get("completion_tokens") or usage.get("output_tokens") or 0,
                cached=details.get("cached_tokens") or reused,
            )
            return reply
        return {}

    def finish(self) -> None:
        self._read(self._unread)
        # A stream that was broken off states no tokens, and has sent about one in each event.
        prompt, answer = self._usage["prompt"], self._usage["answer"] or self._events
        _add("engine_requests_total", 1, status=self.status)
        for kind, count in {"prompt": prompt, "answer": answer, "cached": self._usage["cached"]}.items():
            _add(f"engine_{kind}_tokens_total", count)
        if "x-cpuserve-team" not in self._headers:
            return
        who = {"team": self._headers["x-cpuserve-team"], "model": unquote(self._headers.get("x-cpuserve-name", ""))}
        stamp = self._headers.get("x-cpuserve-arrived", "")
        waited = self._arrived - int(stamp[:15]) / 1000 if stamp.isdecimal() else 0
        waited = waited if 0 < waited < LONGEST_WAIT_SECONDS else 0
        cpuserve_usage_log.record(who["team"], who["model"], waited, prompt, answer)
        _add("team_requests_total", 1, **who, status=self.status)
        _add("team_wait_seconds_total", waited, **who)
        _add("team_tokens_total", prompt, **who, kind="prompt")
        _add("team_tokens_total", answer, **who, kind="answer")
        if prompt and answer:
            _observe("engine_prompt_length", prompt, TOKENS)
            _observe("engine_answer_length", answer, TOKENS)
        if self._first_event:
            _observe("engine_first_token_seconds", self._first_event - self._arrived, SECONDS)
            _observe("engine_token_seconds", (time.time() - self._first_event) / max(1, answer - 1), SECONDS)
        figures = f"status={self.status} prompt_tokens={prompt} answer_tokens={answer}"
        print(f"id={self._headers.get('x-request-id')} key={who['team']} model={who['model']} {figures}", flush=True)
