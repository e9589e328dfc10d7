"""A file of cases as the gate of the real rollout, on a fake host whose engines answer as a test tells them to."""

import json
from dataclasses import replace

import pytest
import yaml

from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._service import configs
from ansible_collections.cpuserve.llm.plugins.module_utils._service.cases import CaseGate
from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.files.cases_file import read_cases
from support.fake_host import Killed

NEW = {"max_model_len": 1024}
CHAT = {"extra_args": ["--chat-template=/srv/chat.jinja"]}
LETTERS = [{"name": letter, "prompt": letter, "equals": letter.upper()} for letter in "abcd"]
WEATHER = {"tools": [{"type": "function", "function": {"name": "weather"}}]}
OSLO = WEATHER | {"tool_call": {"name": "weather", "arguments": {"city": "Oslo"}}}
AGE = {"json_schema": {"type": "object", "required": ["age"], "properties": {"age": {"type": "integer"}}}}


class Exam:
    """An engine answers a case with its prompt in capitals, unless ``old`` or ``new`` has another reply to it.

    A reply is a text, a message, an HTTP status, an exception, or a list of those to give in turn.
    """

    def __init__(self, host, monkeypatch, path):
        self.host, self.path, self.old, self.new, self.asked, self.bodies = host, path, {}, {}, [], []
        self._others, self._rollout = Endpoint.request, host.rollout
        monkeypatch.setattr(Endpoint, "request", lambda *given, **options: self._request(*given, **options))

    def deploy(self, cases=LETTERS, variables=None, allow_regression=False, **settings):
        self.path.write_text(yaml.safe_dump({"cases": cases, **settings}))
        self.gate = CaseGate({"default": read_cases(self.path) | {"allow_regression": allow_regression}})
        self.host.rollout = lambda *given: replace(self._rollout(*given), cases=self.gate)
        self.asked.clear()
        return self.host.activate(self.host.stage(**CHAT | (variables or {})))

    def refused(self, words, *given, **settings):
        with pytest.raises(OperatorError, match=words) as caught:
            self.deploy(*given, **settings)
        assert caught.value.details["cause"] == "probe_failed"
        return caught.value.details.get("output")

    def _request(self, endpoint, path, body=None, *given, **options):
        usual = self._others(endpoint, path, body, *given, **options)
        if usual[0] != 200 or not body or body["temperature"]:
            return usual
        engine = next(one for one in self.host.engines.values() if endpoint.url.endswith(f":{one.port}"))
        which = "new" if "--max-model-len=1024" in engine.unit_text else "old"
        prompt = body["messages"][0]["content"] if "chat" in path else body["prompt"]
        self.asked.append(f"{which} {prompt}")
        self.bodies.append(body)
        reply = getattr(self, which).get(prompt, prompt.upper())
        reply = reply.pop(0) if isinstance(reply, list) else reply
        if isinstance(reply, BaseException):
            raise reply
        if isinstance(reply, int):
            return reply, "It went wrong"
        message = reply if isinstance(reply, dict) else {"content": reply}
        choice = {"message": message, "finish_reason": message.get("end")} if "chat" in path else {"text": reply}
        return 200, json.dumps({"id": "Paris", "choices": [choice]})


@pytest.fixture
def exam(host, monkeypatch, tmp_path):
    return Exam(host, monkeypatch, tmp_path / "cases.yml")


def calling(name, arguments):
    return {"content": None, "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}


def test_a_worse_configuration_never_serves_and_the_changed_cases_are_shown(host, exam):
    old, untouched = host.deploy(**CHAT), host.engines["default-1"]
    exam.old, exam.new = {"a": "no", "d": "no"}, {"b": "bee\n\x1b[2J", "c": "sea " * 100, "d": "no"}
    host.steps.clear()
    words = r"passes 1 of 4 cases in cases.yml, and passed 2 of 4 before.*vllm_allow_regression.*configuration is back"
    assert exam.refused(words, LETTERS, NEW, pass_rate="25%") == [
        "The case 'b' now fails, as it is not 'B'. Old: 'B' New: 'bee [2J'",
        f"The case 'c' now fails, as it is not 'C'. Old: 'C' New: '{'sea ' * 39}s...'",
        "The case 'a' now passes. Old: 'no' New: 'A'",
    ]
    assert (host.runs(old), host.engines["default-1"], host.cut_requests) == (True, untouched, 0)
    assert host.steps.count("ready default-0") == 1


@pytest.mark.parametrize(
    ("old", "settings"), [({"b": "no"}, {}), ({}, {"tolerance": 1}), ({}, {"allow_regression": True})]
)
def test_a_lost_case_is_accepted_with_a_warning_for_a_gain_or_by_choice(host, exam, old, settings):
    host.deploy(**CHAT)
    exam.old, exam.new = old, {"a": "no"}
    notes = exam.deploy(LETTERS, NEW, pass_rate=0.75, **settings)["notes"]
    assert notes == ["The case 'a' now fails, as it is not 'A'. Old: 'A' New: 'no'"]


def test_the_pass_rate_holds_whatever_else_is_allowed(host, exam):
    host.deploy(**CHAT)
    exam.old = exam.new = {"a": "no"}
    output = exam.refused("Its pass_rate needs 4", LETTERS, NEW, pass_rate="76%", tolerance=9, allow_regression=True)
    assert output == ["The case 'a' still fails, as it is not 'A'. Old: 'no' New: 'no'"]


def test_a_first_deployment_is_held_to_every_case_by_default(host, exam):
    exam.old = {"d": "no"}
    assert exam.refused("passes 3 of 4.*Nothing ran here") == ["The case 'd' fails, as it is not 'D'. Answer: 'no'"]
    assert host.engines == {}


@pytest.mark.parametrize("once", ["no", 500])
def test_a_case_that_fails_only_once_is_not_lost(host, exam, once):
    host.deploy(**CHAT)
    exam.new = {"a": [once, "A"]}
    assert exam.deploy(LETTERS, NEW)["notes"] == []


def test_each_configuration_is_asked_each_case_once(exam):
    exam.deploy()
    assert exam.asked == ["old a", "old b", "old c", "old d"]
    assert (exam.deploy()["changed"], exam.asked) == (False, [])
    assert exam.gate.scores == {"default": "The service default passes 4 of 4 cases in cases.yml."}
    edited = [LETTERS[0] | {"name": "renamed"}, LETTERS[1] | {"max_tokens": 9}]
    exam.deploy(edited)
    assert exam.asked == ["old b"]
    exam.deploy(edited, NEW)
    assert exam.asked == ["new a", "new b"]
    assert (exam.bodies[-1]["temperature"], exam.bodies[-1]["max_tokens"], exam.bodies[-2]["max_tokens"]) == (0, 9, 256)


def test_a_model_without_a_chat_template_continues_the_prompt(exam):
    exam.deploy(LETTERS, {"extra_args": []})
    assert ("passes 4 of 4" in exam.gate.scores["default"], exam.bodies[0]["prompt"]) == (True, "a")


def test_a_refused_configuration_is_asked_afresh(exam):
    exam.deploy()
    exam.new = {"a": ["no", "no", "A"]}
    exam.refused("passes 3 of 4", LETTERS, NEW)
    assert exam.deploy(LETTERS, NEW)["restarted"] == ["default-0", "default-1"]


def test_stored_results_are_private_and_go_with_their_configuration(exam):
    for length in (512, 640, 768, 896):
        exam.deploy(LETTERS, {"max_model_len": length})
    assert len(json.loads(paths.CASE_RESULTS.read_text())["results"]) == 3
    assert (paths.CASE_RESULTS.stat().st_mode & 0o777, paths.CASE_RESULTS in paths.own_children(paths.ETC)) == (
        0o600,
        True,
    )


def test_an_unchanged_service_below_the_pass_rate_is_warned_of_and_still_repaired(host, exam):
    config = host.deploy(**CHAT)
    del host.engines["default-0"]
    exam.old = {"a": "no"}
    notes = exam.deploy()["notes"]
    assert ("below its pass_rate" in notes[0], "The case 'a' fails" in notes[1], host.runs(config)) == (True,) * 3


@pytest.mark.parametrize(("status", "asked"), [(0, 2), (500, 8)])
def test_a_broken_service_can_be_replaced(host, exam, status, asked):
    host.deploy(**CHAT)
    exam.old = dict.fromkeys("abcd", status)
    assert exam.deploy(LETTERS, NEW)["notes"][0].startswith("4 case(s) were not compared")
    assert sum(one.startswith("old") for one in exam.asked) == asked


def test_a_service_that_is_down_is_compared_by_its_stored_results(host, exam):
    exam.deploy()
    host.engines.clear()
    exam.new = {"a": "no"}
    exam.refused("passed 4 of 4 before", LETTERS, NEW, pass_rate=0)


def test_a_silent_new_replica_is_not_waited_for_case_after_case(host, exam):
    old = host.deploy(**CHAT)
    exam.new = {"b": 0}
    exam.refused("The case 'b' of cases.yml got no answer", LETTERS, NEW, pass_rate=0)
    assert (exam.asked[-2:], host.runs(old)) == (["new a", "new b"], True)


def test_a_run_that_was_killed_during_the_cases_lets_nothing_through(host, exam):
    old = host.deploy(replicas=1, **CHAT)
    exam.new = {"a": "no", "b": [Killed(), "B"]}
    with pytest.raises(Killed):
        exam.deploy(LETTERS, NEW | {"replicas": 1}, pass_rate=0)
    exam.refused("passed 4 of 4 before", LETTERS, NEW | {"replicas": 1}, pass_rate=0)
    assert configs.linked(configs.LAST_GOOD) == old


@pytest.mark.parametrize(
    ("expected", "reply", "problem"),
    [
        ({"contains": ["Paris", "é"]}, "Paris, café", None),
        ({"contains": "cafe\u0301", "equals": "café"}, "cafe\u0301", None),
        ({"contains": "Paris"}, "Lyon", "it lacks 'Paris'"),
        ({"contains": "Paris"}, {"content": "Lyon", "reasoning": "Paris"}, "it lacks 'Paris'"),
        ({"contains": "Paris"}, {"content": "Par", "end": "length"}, "it lacks 'Paris' (it was cut at max_tokens)"),
        ({"contains": "wrong"}, 400, "it got HTTP 400"),
        ({"not_contains": "sorry"}, "I am sorry", "it has 'sorry'"),
        ({"not_contains": "sorry"}, "", "it has no text"),
        ({"equals": "yes\n"}, " yes ", None),
        (AGE, '{"age": 36}', None),
        (AGE, '{"age": "36"}', 'answer.age is not of type "integer"'),
        (AGE, '{"age": NaN}', "the text of its answer is not JSON"),
        (AGE, '```json\n{"age": 36}\n```', "the text of its answer is not JSON"),
        (AGE, "[" * 9999, "the text of its answer is not JSON"),
        ({"json_schema": {"type": "null"}}, "null", None),
        (OSLO, calling("weather", '{"unit": "C", "city": "Oslo"}'), None),
        (OSLO, calling("weather", '{"city": "Bergen"}'), 'arguments.city is not "Oslo"'),
        (OSLO, calling("weather", "{}"), "arguments.city is missing"),
        (OSLO, calling("weather", '{"city'), "the text of its arguments is not JSON"),
        (OSLO, calling("time", '{"city": "Oslo"}'), "it does not call weather"),
        (OSLO, 'weather({"city": "Oslo"})', "it does not call weather"),
        (WEATHER | {"tool_call": "weather"}, calling("weather", ""), None),
        (WEATHER | {"contains": "Oslo"}, calling("weather", '{"city": "Oslo"}'), "it has no text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_only_the_answer_is_judged(exam, expected, reply, problem):
    exam.old = {"q": reply}
    exam.deploy([{"prompt": "q", **expected}], pass_rate=0)
    (results,) = json.loads(paths.CASE_RESULTS.read_text())["results"].values()
    assert [result["problem"] for result in results.values()] == [problem]
