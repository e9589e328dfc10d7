"""Proves that an engine, or a gateway in front of one, really answers."""

from __future__ import annotations

import http.client
import json
import math
import re
import ssl
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from .._base.diagnosis import diagnose, plain, slow_signs
from .._base.errors import OperatorError
from .._base.job import Progress
from .._system import systemd

QUESTION = "What is the capital of France?"
# Sampled, not greedy: the sampler is compiled separately, and can fail where greedy decoding works.
SAMPLING = {"max_tokens": 16, "temperature": 0.3, "top_p": 0.9}
REQUESTS: dict[str, tuple[str, dict[str, Any]]] = {
    "chat": ("/v1/chat/completions", {"messages": [{"role": "user", "content": QUESTION}], **SAMPLING}),
    "completion": ("/v1/completions", {"prompt": "The capital of France is", **SAMPLING}),
    "embedding": ("/v1/embeddings", {"input": QUESTION}),
    "classify": ("/classify", {"input": QUESTION}),
}
TAIL_LINES = 25
OVERLOADED = 429


@dataclass(frozen=True)
class Endpoint:
    """Reached directly: a proxy in the environment is for downloads."""

    url: str
    api_key: str | None = None
    ca_file: str | None = None
    server_name: str | None = None
    validate_certs: bool = True

    @classmethod
    def local(cls, port: int) -> Endpoint:
        return cls(f"http://127.0.0.1:{port}")

    def request(self, path: str, body: Mapping[str, Any] | None = None, timeout: float = 10) -> tuple[int, str]:
        """Status and text; status 0 if nothing answered."""
        parts = urlsplit(self.url)
        secure = parts.scheme == "https"
        connection = http.client.HTTPConnection(parts.hostname or "", parts.port or (443 if secure else 80), timeout)
        headers = {"Content-Type": "application/json"}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key}"
        try:
            connection.connect()
            if secure:
                connection.sock = self._tls().wrap_socket(
                    connection.sock, server_hostname=self.server_name or parts.hostname
                )
            payload = None if body is None else json.dumps(body)
            connection.request("GET" if body is None else "POST", parts.path.rstrip("/") + path, payload, headers)
            response = connection.getresponse()
            return response.status, response.read().decode("utf-8", "replace")
        except (OSError, http.client.HTTPException) as error:
            return 0, str(error) or type(error).__name__
        finally:
            connection.close()

    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        # HAProxy accepts certificates that Python 3.13's strict mode would not.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.validate_certs:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context


@dataclass(frozen=True)
class Expected:
    model: str
    api: str
    kv_blocks: int | None = None
    block_size: int | None = None
    probes: Sequence[Mapping[str, Any]] = ()
    health_path: str = "/health"
    answer_timeout: int = 1800


def prove(endpoint: Endpoint, expected: Expected, unit: str | None, timeout: int, progress: Progress) -> dict[str, Any]:
    started = time.monotonic()
    invocation = systemd.show(unit)["InvocationID"] if unit else ""
    try:
        _wait(endpoint, expected, unit, invocation, started + timeout, progress)
        progress("asking for a first answer")
        result = {"answer": _answer(endpoint, expected), **_cache(endpoint, expected)}
        for probe in expected.probes:
            _run_probe(endpoint, expected, probe)
    except OperatorError as error:
        if not unit:
            raise
        raise _with_journal(error, unit, invocation) from None
    notes = slow_signs(systemd.journal(unit, invocation)) if unit else []
    return {**result, "notes": notes, "seconds": round(time.monotonic() - started, 1)}


def _wait(
    endpoint: Endpoint, expected: Expected, unit: str | None, invocation: str, deadline: float, progress: Progress
) -> None:
    reported = 0.0
    while True:
        status, text = endpoint.request(expected.health_path, timeout=5)
        if status == 200:
            return
        if "CERTIFICATE_VERIFY_FAILED" in text:
            raise OperatorError(f"{endpoint.url} has a certificate that is not trusted: {text}.", cause="certificate")
        if unit and not _is_same_start(unit, invocation):
            raise OperatorError("It died while starting", cause="died")
        if time.monotonic() > deadline:
            seen = f"HTTP {status}" if status else text
            raise OperatorError(f"{endpoint.url} did not become healthy in time ({seen}).", cause="timeout")
        if unit and time.monotonic() > reported + 5:
            reported = time.monotonic()
            progress("starting: " + "".join(map(plain, systemd.journal(unit, invocation, 1)[-1:]))[:90])
        time.sleep(0.5)


def _is_same_start(unit: str, invocation: str) -> bool:
    """Restart=always hides a death behind a new start."""
    state = systemd.show(unit)
    alive = state["ActiveState"] in ("active", "activating") and not state["SubState"].startswith("auto-restart")
    return alive and state["InvocationID"] == invocation


def _with_journal(error: OperatorError, unit: str, invocation: str) -> OperatorError:
    journal = systemd.journal(unit, invocation)
    cause, text = error.details["cause"], error.text
    if cause in ("died", "no_answer"):
        known, sentence = diagnose(journal)
        if cause == "died" or known != "unknown":
            cause, text = known, f"{text.rstrip('.')}: {sentence}."
    return OperatorError(f"{unit}: {text}", cause=cause, journal=[plain(line) for line in journal[-TAIL_LINES:]])


def _post(endpoint: Endpoint, path: str, body: Mapping[str, Any], timeout: int) -> tuple[int, str]:
    """A gateway that is full of other people's requests is not broken, so wait for a place."""
    deadline = time.monotonic() + timeout
    while True:
        status, text = endpoint.request(path, body, timeout)
        full = status == OVERLOADED or (status == 503 and '"queue_timeout"' in text)
        if not full or time.monotonic() > deadline:
            return status, text
        time.sleep(0.2)


def _answer(endpoint: Endpoint, expected: Expected) -> str:
    path, body = REQUESTS[expected.api]
    status, text = _post(endpoint, path, {"model": expected.model, **body}, expected.answer_timeout)
    try:
        answer = _read_answer(expected.api, json.loads(text)) if status == 200 else None
    except (ValueError, LookupError, TypeError):
        answer = None
    if answer is None:
        raise OperatorError(
            f"{endpoint.url}{path} gave no real answer (HTTP {status}: {text[:300]}).", cause="no_answer"
        )
    return answer


def _read_answer(api: str, reply: dict[str, Any]) -> str | None:
    if api in ("embedding", "classify"):
        numbers = reply["data"][0]["embedding" if api == "embedding" else "probs"]
        return f"{len(numbers)} numbers" if any(numbers) and all(map(math.isfinite, numbers)) else None
    choice = reply["choices"][0]
    # An engine that is shutting down answers 200 with no tokens.
    if not reply["usage"]["completion_tokens"] or choice["finish_reason"] not in ("stop", "length"):
        return None
    text = choice["text"] if api == "completion" else choice["message"]["content"] or choice["message"].get("reasoning")
    return str(text or "").strip()


def _cache(endpoint: Endpoint, expected: Expected) -> dict[str, int]:
    planned = {"kv_blocks": expected.kv_blocks, "block_size": expected.block_size}
    if not any(planned.values()):
        return {}
    info = re.search(r"^vllm:cache_config_info\{(.*)\}", endpoint.request("/metrics")[1], re.MULTILINE)
    labels = dict(re.findall(r'(\w+)="(\d+)"', info[1] if info else ""))
    if not {"num_gpu_blocks", "block_size"} <= labels.keys():
        raise OperatorError(f"{endpoint.url}/metrics does not report the engine's KV cache.", cause="plan_mismatch")
    found = {"kv_blocks": int(labels["num_gpu_blocks"]), "block_size": int(labels["block_size"])}
    for key, value in planned.items():
        if value and value != found[key]:
            text = f"The engine's {key} is {found[key]}, but the plan's is {value}."
            raise OperatorError(
                f"{text} Look for an extra argument or drop-in that sizes the cache.", cause="plan_mismatch"
            )
    return found


def _run_probe(endpoint: Endpoint, expected: Expected, probe: Mapping[str, Any]) -> None:
    path = probe.get("path") or REQUESTS[expected.api][0]
    status, text = _post(endpoint, path, {"model": expected.model, **probe["body"]}, expected.answer_timeout)
    wanted = probe.get("contains") or ""
    if status != 200 or not any(wanted in form for form in (text, *_strings(text))):
        problem = f"got HTTP {status}" if status != 200 else f"does not contain {wanted!r}"
        raise OperatorError(f"The probe {probe.get('name') or path} {problem}: {text[:400]}", cause="probe_failed")


def _strings(text: str) -> list[str]:
    """The reply's string values with JSON's escapes undone."""
    try:
        return [json.loads(quoted) for quoted in re.findall(r'"(?:[^"\\]|\\.)*"', text)]
    except ValueError:
        return []
