"""Asks a replica the operator's cases, and refuses a new configuration that does worse than the last good one.

Results are stored on the host, so a service is asked each case once for each configuration, by any one replica.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NoReturn, cast
from unicodedata import normalize

from .._base import paths
from .._base.errors import OperatorError
from .._base.job import Progress
from .._base.system import read_record, to_json, write_text
from .._contracts.raw import RawJson
from .._contracts.record import FORMAT_VERSION, Case, CaseResult, CaseResultsFile, Cases, Record
from .._system.endpoint import Endpoint
from . import configs
from .json_schema import violation
from .proof import OVERLOADED, value_at

# By the id of a case.
Results = dict[str, CaseResult]
MOST_SHOWN = 20
SHOWN_CHARACTERS = 160


@dataclass
class CaseGate:
    # By service.
    files: Mapping[str, Cases] = field(default_factory=dict)
    progress: Progress = lambda _text: None
    # Service -> a sentence on how it did, once it has been judged.
    scores: dict[str, str] = field(default_factory=dict)

    def note(self, record: Record, service: str, endpoint: Endpoint) -> None:
        """Notes how a replica of the last good configuration does. A broken one must not hold up its replacement."""
        if service not in self.files or record["plan"]["services"][service]["api"] not in ("chat", "completion"):
            return
        cases, results = self.files[service], _stored(record, service)
        for case in self._unanswered(service, results, "serving"):
            status, result = _ask(endpoint, record, service, case, cases["timeout"])
            if not status:
                break
            if not _is_fault(status):
                results[case["id"]] = result
        _store(record, service, cases, results)

    def judge(self, record: Record, service: str, endpoint: Endpoint) -> list[str]:
        """Raises if a replica of a changed service does worse. Otherwise it returns warnings."""
        if service not in self.files or service in self.scores:
            return []
        cases, old = self.files[service], configs.record_of(configs.linked(configs.LAST_GOOD))
        before = _stored(old, service)
        if _identity(old, service) == _identity(record, service):
            return self._unchanged(service, before)
        now = _stored(record, service)
        for case in self._unanswered(service, now, "new"):
            status, result = _ask(endpoint, record, service, case, cases["timeout"])
            # One bad answer may be chance, as the requests that share a batch change how it is rounded.
            if status and result["problem"] and (_is_fault(status) or _passed(before, case)):
                status, result = _ask(endpoint, record, service, case, cases["timeout"])
            if not status:
                text = f"The case {case['name']!r} of {cases['file']} got no answer ({result['answer']})."
                raise OperatorError(f"{text} If it is only slow, raise timeout in that file.", cause="probe_failed")
            now[case["id"]] = result
        self.scores[service], warnings = _compare(service, cases, before, now)
        # Only now, so that a configuration which was refused is asked afresh the next time.
        _store(record, service, cases, now)
        unknown = sum(case["id"] not in before for case in cases["cases"])
        if unknown and _identity(old, service):
            warnings.append(f"{unknown} case(s) were not compared, as {service} did not answer them before the change.")
        return warnings

    def _unanswered(self, service: str, results: Results, which: str) -> Iterator[Case]:
        cases = self.files[service]["cases"]
        for number, case in enumerate(cases, 1):
            if case["id"] not in results:
                self.progress(f"{service}: asking the {which} configuration case {number} of {len(cases)}")
                yield case

    def _unchanged(self, service: str, results: Results) -> list[str]:
        """Only warns: there is nothing to go back to, and a failure would keep a repaired replica from serving."""
        cases = self.files[service]
        if missing := sum(case["id"] not in results for case in cases["cases"]):
            self.scores[service] = f"The service {service} did not answer {missing} case(s), so it has no score."
            return []
        failed = [case for case in cases["cases"] if not _passed(results, case)]
        self.scores[service] = _score(service, cases, results) + "."
        if len(cases["cases"]) - len(failed) >= cases["least_passes"]:
            return []
        text = f"{_score(service, cases, results)}, below its pass_rate. A change that does no better will be stopped."
        return [text, *_details(failed, {}, results)]


def _compare(service: str, cases: Cases, before: Results, now: Results) -> tuple[str, list[str]]:
    """A sentence on the scores, and warnings. It raises if the new results are not good enough."""
    failed = [case for case in cases["cases"] if not _passed(now, case)]
    compared = [case for case in cases["cases"] if case["id"] in before]
    lost = [case for case in failed if _passed(before, case)]
    gained = [case for case in compared if _passed(now, case) and not _passed(before, case)]
    score = _score(service, cases, now)
    if compared:
        score += f", and passed {sum(_passed(before, case) for case in compared)} of {len(compared)} before the change"
    score += "."
    if len(cases["cases"]) - len(failed) < cases["least_passes"]:
        text = f"{score} Its pass_rate needs {cases['least_passes']}. To accept fewer, lower pass_rate."
        shown = [*lost, *gained, *(case for case in failed if case not in lost)]
        raise OperatorError(text, cause="probe_failed", output=_details(shown, before, now))
    if len(lost) - len(gained) > cases["tolerance"] and not cases["allow_regression"]:
        text = f"{score} To accept that, run again with -e vllm_allow_regression=true, or raise tolerance in the file."
        raise OperatorError(text, cause="probe_failed", output=_details([*lost, *gained], before, now))
    return score, _details(lost, before, now)


def _score(service: str, cases: Cases, results: Results) -> str:
    passes = sum(_passed(results, case) for case in cases["cases"])
    return f"The service {service} passes {passes} of {len(cases['cases'])} cases in {cases['file']}"


def _passed(results: Results, case: Case) -> bool:
    return case["id"] in results and not results[case["id"]]["problem"]


def _details(cases: list[Case], before: Results, now: Results) -> list[str]:
    lines = []
    for case in cases[:MOST_SHOWN]:
        old, new = before.get(case["id"]), now[case["id"]]
        verdict = f"fails, as {new['problem']}" if new["problem"] else "passes"
        if old:
            verdict = f"{'still' if old['problem'] and new['problem'] else 'now'} {verdict}"
        answers = f"Old: {old['answer']!r} New: {new['answer']!r}" if old else f"Answer: {new['answer']!r}"
        lines.append(f"The case {case['name']!r} {verdict}. {answers}")
    return lines + [f"And {len(cases) - MOST_SHOWN} more."] * (len(cases) > MOST_SHOWN)


def _is_fault(status: int) -> bool:
    """Such a reply tells how the engine is at the moment, and not how its model answers."""
    return status == OVERLOADED or status >= 500


def _ask(endpoint: Endpoint, record: Record, service: str, case: Case, timeout: int) -> tuple[int, CaseResult]:
    """The HTTP status, which is 0 if nothing answered, and the result."""
    planned = record["plan"]["services"][service]
    body: RawJson = {"model": planned["served_names"][0], **case["body"]}
    if planned["api"] == "chat" and "prompt" in body:
        body["messages"] = [{"role": "user", "content": body.pop("prompt")}]
    status, reply = endpoint.request(planned["interface"]["proof"]["path"], body, timeout)
    if status != 200:
        reason = str(value_at(_parsed(reply), "error.message") or reply)
        return status, {"answer": _short(reason), "problem": f"it got HTTP {status}"}
    choice = value_at(_parsed(reply), "choices.0")
    # A model's reasoning is in neither place, so it cannot pass for the answer.
    text = str(value_at(choice, "message.content") or value_at(choice, "text") or "").strip()
    listed = value_at(choice, "message.tool_calls")
    calls = [
        (str(value_at(call, "function.name")), str(value_at(call, "function.arguments") or "{}"))
        for call in (listed if isinstance(listed, list) else ())
    ]
    problem = _short(next(filter(None, _problems(case, text, calls)), ""))
    if problem and value_at(choice, "finish_reason") == "length":
        problem += " (it was cut at max_tokens)"
    answer = " ".join([*(f"{name}({arguments})" for name, arguments in calls), text])
    return status, {"answer": _short(answer), "problem": problem or None}


def _problems(case: Case, text: str, calls: list[tuple[str, str]]) -> Iterator[str | None]:
    if tool := case["tool"]:
        found = [_json_problem(given, case["arguments"], "arguments") for name, given in calls if name == tool]
        if all(found):
            yield found[0] if found else f"it does not call {tool}"
    elif not text:
        yield "it has no text"
    # An accent may be part of its letter, or a character of its own.
    composed = normalize("NFC", text)
    yield from (f"it lacks {part!r}" for part in case["contains"] if normalize("NFC", part) not in composed)
    yield from (f"it has {part!r}" for part in case["not_contains"] if normalize("NFC", part) in composed)
    if case["equals"] is not None and normalize("NFC", case["equals"]) != composed:
        yield f"it is not {case['equals']!r}"
    if case["schema"] is not None:
        yield _json_problem(text, case["schema"], "answer")


def _json_problem(text: str, schema: RawJson, subject: str) -> str | None:
    value = _parsed(text)
    return f"the text of its {subject} is not JSON" if value is ... else violation(value, schema, subject)


def _parsed(text: str) -> object:
    """An ellipsis for text that is not JSON, since None stands for null."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(constant)  # Python would accept NaN

    try:
        return json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError):
        return ...


def _short(text: str) -> str:
    line = " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
    return line if len(line) <= SHOWN_CHARACTERS else line[: SHOWN_CHARACTERS - 3] + "..."


def _identity(record: Record | None, service: str) -> str | None:
    """A digest of what the service's replicas run. A change to another service leaves it as it is."""
    own = [name for name, (owner, _plan) in configs.instances_of(record).items() if owner == service]
    return paths.fingerprint(sorted(record["fingerprints"][name] for name in own)) if record and own else None


def _all_stored() -> dict[str, Results]:
    stored = cast("CaseResultsFile | None", read_record(paths.CASE_RESULTS, FORMAT_VERSION))
    return stored["results"] if stored else {}


def _stored(record: Record | None, service: str) -> Results:
    return _all_stored().get(_identity(record, service) or "", {})


def _store(record: Record, service: str, cases: Cases, results: Results) -> None:
    """Forgets cases that have left the file, and configurations that the host no longer has."""
    records = filter(None, (configs.record_of(configs.linked(link)) for link in configs.LINKS))
    known = {_identity(one, name) for one in records for name in one["plan"]["services"]}
    kept = {identity: found for identity, found in _all_stored().items() if identity in known}
    ids = {case["id"] for case in cases["cases"]}
    kept[_identity(record, service) or ""] = {key: result for key, result in results.items() if key in ids}
    write_text(paths.CASE_RESULTS, to_json(CaseResultsFile(format_version=FORMAT_VERSION, results=kept)), 0o600)
