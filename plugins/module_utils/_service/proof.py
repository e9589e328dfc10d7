"""Proves that an engine, or a gateway in front of one, really answers."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from .._base.diagnosis import diagnose, plain, slow_signs
from .._base.errors import OperatorError
from .._base.job import Progress
from .._contracts.interface import (
    CacheGauges,
    CachePage,
    CacheReport,
    Interface,
    LogPatterns,
    NumbersAnswer,
    TextAnswer,
)
from .._contracts.record import Probe
from .._contracts.results import CacheSize, Proof
from .._system import systemd
from .._system.endpoint import Endpoint
from .._system.metrics import Metrics

TAIL_LINES = 25
OVERLOADED = 429


@dataclass(frozen=True)
class Expected:
    """What a service must show to count as proved."""

    model: str
    interface: Interface
    # The KV cache holds what the model has read of each request, in this many blocks of block_size tokens.
    kv_blocks: int | None = None
    block_size: int | None = None
    probes: Sequence[Probe] = ()
    # Further served names that compute in their own way.
    adapters: Sequence[str] = ()
    # In place of the engine's own, as for a gateway.
    health_path: str | None = None
    answer_timeout: int = 1800


def prove(endpoint: Endpoint, expected: Expected, unit: str | None, timeout: int, progress: Progress) -> Proof:
    """Given the ``unit`` behind the endpoint, it notices a death at once and reads the cause from the journal."""
    started, logs = time.monotonic(), expected.interface["logs"]
    invocation = systemd.show(unit)["InvocationID"] if unit else ""
    try:
        _wait(endpoint, expected, unit, invocation, started + timeout, progress)
        progress("asking for a first answer")
        answer, cache = _answer(endpoint, expected, expected.model), _cache(endpoint, expected)
        for adapter in expected.adapters:
            _answer(endpoint, expected, adapter)
        for probe in expected.probes:
            _run_probe(endpoint, expected, probe)
    except OperatorError as error:
        if not unit:
            raise
        raise _with_journal(error, unit, invocation, logs) from None
    notes = slow_signs(systemd.journal(unit, invocation), logs) if unit else []
    return {"answer": answer, **cache, "notes": notes, "seconds": round(time.monotonic() - started, 1)}


def wait_for_health(endpoint: Endpoint, expected: Expected, timeout: int) -> None:
    _wait(endpoint, expected, None, "", time.monotonic() + timeout, lambda _text: None)


def _wait(
    endpoint: Endpoint, expected: Expected, unit: str | None, invocation: str, deadline: float, progress: Progress
) -> None:
    reported = 0.0
    while True:
        status, text = endpoint.request(expected.health_path or expected.interface["health_path"], timeout=5)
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
            latest = "".join(systemd.journal(unit, invocation, 1)[-1:])
            progress("starting: " + plain(latest, expected.interface["logs"])[:90])
        time.sleep(0.5)


def _is_same_start(unit: str, invocation: str) -> bool:
    """systemd starts a dead engine again, so that it is running does not show that it never died."""
    state = systemd.show(unit)
    alive = state["ActiveState"] in ("active", "activating") and not state["SubState"].startswith("auto-restart")
    return alive and state["InvocationID"] == invocation


def _with_journal(error: OperatorError, unit: str, invocation: str, logs: LogPatterns) -> OperatorError:
    journal = systemd.journal(unit, invocation)
    cause, text = error.details["cause"], error.text
    if cause in ("died", "no_answer"):
        known, sentence = diagnose(journal, logs)
        if cause == "died" or known != "unknown":
            cause, text = known, f"{text.rstrip('.')}: {sentence}."
    return OperatorError(f"{unit}: {text}", cause=cause, journal=[plain(line, logs) for line in journal[-TAIL_LINES:]])


def _post(
    endpoint: Endpoint, path: str, body: Mapping[str, object], timeout: int, form: str | None = None
) -> tuple[int, str]:
    """A gateway that is full of other people's requests is not broken, so wait for a place."""
    deadline = time.monotonic() + timeout
    while True:
        status, text = endpoint.request(path, body, timeout, form)
        full = status == OVERLOADED or (status == 503 and '"queue_timeout"' in text)
        if not full or time.monotonic() > deadline:
            return status, text
        time.sleep(0.2)


def _answer(endpoint: Endpoint, expected: Expected, model: str) -> str:
    proof = expected.interface["proof"]
    path, body = proof["path"], {"model": model, **proof["body"]}
    status, text = _post(endpoint, path, body, expected.answer_timeout, proof.get("form"))
    try:
        answer = _read_answer(expected.interface["answer"], json.loads(text)) if status == 200 else None
    except (ValueError, TypeError):
        answer = None
    if answer is None:
        raise OperatorError(
            f"{endpoint.url}{path} gave no real answer (HTTP {status}: {text[:300]}).", cause="no_answer"
        )
    return answer


def _read_answer(shape: TextAnswer | NumbersAnswer, reply: object) -> str | None:
    """None unless the model really computed something."""
    if shape["kind"] == "numbers":
        numbers = value_at(reply, shape["numbers_at"])
        if isinstance(numbers, list) and any(numbers) and all(map(math.isfinite, numbers)):
            return f"{len(numbers)} numbers"
        return None
    # An engine that is shutting down answers 200 with no tokens.
    if not value_at(reply, shape["length_at"]) or value_at(reply, shape["ending_at"]) not in shape["good_endings"]:
        return None
    return str(next(filter(None, (value_at(reply, place) for place in shape["text_at"])), "")).strip()


def value_at(document: object, place: str) -> object:
    """What parsed JSON holds at a dotted path such as choices.0.text; None if it has no such place."""
    for step in place.split("."):
        if isinstance(document, list):
            document = {str(index): item for index, item in enumerate(document)}
        document = document.get(step) if isinstance(document, dict) else None
    return document


def _cache(endpoint: Endpoint, expected: Expected) -> CacheSize:
    report = expected.interface["cache_report"]
    if not (report and (expected.kv_blocks or expected.block_size)):
        return {}
    if "page" in report:
        blocks, size = _tokens_on(endpoint, cast(CachePage, report)), 1
    else:
        blocks, size = _reported_cache(Metrics.of(endpoint, expected.interface), report)
    if not (blocks and size):
        page = f"{endpoint.url}{report.get('page', expected.interface['metrics_path'])}"
        raise OperatorError(f"{page} does not report the replica's KV cache.", cause="plan_mismatch")
    for name, planned, found in (("kv_blocks", expected.kv_blocks, blocks), ("block_size", expected.block_size, size)):
        if planned and planned != found:
            raise OperatorError(
                f"The replica's {name} is {found}, but the plan's is {planned}. "
                "Look for an extra argument or drop-in that sizes the cache.",
                cause="plan_mismatch",
            )
    return {"kv_blocks": blocks, "block_size": size}


def _tokens_on(endpoint: Endpoint, report: CachePage) -> int:
    status, text = endpoint.request(report["page"])
    page = json.loads(text) if status == 200 else None
    return math.prod(int(str(value_at(page, place) or 0)) for place in report["factors"])


def _reported_cache(page: Metrics, report: CacheReport | CacheGauges) -> tuple[int, int]:
    """The blocks and their size, or 0 for one that is missing."""
    if "metric" not in report:
        return int(page.total(report["kv_blocks"])), int(page.total(report["block_size"]))
    labelled = cast(CacheReport, report)
    labels = page.labels(labelled["metric"])
    blocks, size = (labels.get(label, "") for label in (labelled["kv_blocks_label"], labelled["block_size_label"]))
    return int(blocks) if blocks.isdecimal() else 0, int(size) if size.isdecimal() else 0


def _run_probe(endpoint: Endpoint, expected: Expected, probe: Probe) -> None:
    path = probe.get("path") or expected.interface["proof"]["path"]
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
