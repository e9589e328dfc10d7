"""Reading a file of cases, and the checker of its schemas."""

import json
import random
import time
from collections import Counter

import jsonschema
import pytest
import yaml

from ansible_collections.cpuserve.llm.plugins.module_utils._service.json_schema import LIMITS, violation
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.run_cache import RunCache
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.files import cases_file
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import read_variables
from support.deployment import deploy

GOOD = "{prompt: Hi, contains: Hello}"
TOOL = "tools: [{type: function, function: {name: weather}}]"
NAMES = ["a", "b", "type", "é"]
SCALARS = [None, True, False, 0, 1, 1.0, 2, -1, 2.5, 1e300, 10**25, "", "a", "1", "é😀", "abc"]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "cases.yml").write_text(text)
        return cases_file.read_cases(tmp_path / "cases.yml")

    return read


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("prompt: Hi, contain: x", "contain is not a known key. Did you mean contains?"),
        ("prompt: Hi", "it expects nothing"),
        ("prompt: Hi, contains: ''", "it expects nothing"),
        ("prompt: Hi, contains: ['']", "write at least 1 character"),
        ("contains: x", "give either prompt or messages"),
        ("messages: [{user: Hi}], contains: x", "a role and its content"),
        ("prompt: {{ question }}, contains: x", "prompt: write it as text, in quotes"),
        ("prompt: Hi, contains: 1.10", "write it as text, in quotes"),
        ("prompt: Hi, equals: no", "write it as text, in quotes"),
        ("prompt: Hi, contains: x, max_tokens: 9000", "at most 8192"),
        ("prompt: Hi, contains: x, body: {temperature: 1}", "take temperature out of body"),
        ("prompt: Hi, tool_call: weather", "list its tools"),
        (f"prompt: Hi, {TOOL}, tool_call: wether", "Did you mean weather?"),
        (f"prompt: Hi, {TOOL}, tool_call: {{name: weather, arguments: {{day: 2027-01-02}}}}", "holds a date"),
        ("prompt: Hi, json_schema: {items: {anyOf: [{pattern: x}]}}", "items.anyOf.0.pattern is not a keyword that"),
        ("prompt: Hi, json_schema: {properties: {a: {$ref: x}}}", "properties.a.$ref is not a keyword that"),
        ("prompt: Hi, json_schema: {properties: {a: string}}", "properties.a must be a schema"),
        ("prompt: Hi, json_schema: {type: [string, null]}", "with null in quotes"),
        ("prompt: Hi, json_schema: {type: string, enum: [yes, no]}", "enum must list text"),
        ("prompt: Hi, json_schema: {required: true}", "required must be a list of names"),
        ("prompt: Hi, json_schema: {minItems: -1}", "minItems must be a whole number"),
    ],
)
def test_a_bad_case_is_refused_with_its_file_its_place_and_the_fix(read, tmp_path, case, words):
    with pytest.raises(Refusal) as caught:
        read(f"cases: [{GOOD}, {{name: second, {case}}}]")
    assert caught.value.text.startswith(f"{tmp_path}/cases.yml, case 2 (second): ")
    assert words in caught.value.text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cases: []", "list at least 1"),
        ("Hello", "write a map"),
        ("cases: [Hello]", "case 1 is 'Hello': write a map"),
        (f"pass_rate: 90\ncases: [{GOOD}]", "such as 90% or 0.9"),
        (f"passrate: 90%\ncases: [{GOOD}]", "Did you mean pass_rate"),
        (f"format_version: 2\ncases: [{GOOD}]", "Upgrade the collection"),
        ("[&one {name: a, prompt: Hi, contains: x}, *one]", "case 2 .a.: an earlier case has that name"),
        (f"- {GOOD}\n" * 1001, "list at most 1000"),
        (f"- {GOOD}\n" * 100_000, "over the limit of 1 MiB"),
        (f"- &one {{prompt: {'x' * 900_000}, contains: x}}\n" + "- *one\n" * 900, "characters, with aliases expanded"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused_quickly(read, text, words):
    started = time.process_time()
    with pytest.raises(Refusal, match=words):
        read(text)
    assert time.process_time() - started < 2


@pytest.mark.parametrize(("rate", "least"), [("7%", 7), (0.07, 7), ("7.1 %", 8), (1, 100), (0, 0), ("null", 100)])
def test_a_pass_rate_is_exact(read, rate, least):
    assert read(f"pass_rate: {rate}\ncases:\n" + f"- {GOOD}\n" * 100)["least_passes"] == least


def test_cases_share_keys_through_anchors(read):
    first, second = read(f"- &base {{prompt: Oslo, {TOOL}, tool_call: weather}}\n- {{<<: *base, prompt: Rome}}")[
        "cases"
    ]
    assert second["body"] == first["body"] | {"prompt": "Rome"}


def test_a_plan_only_names_the_file_and_a_run_reads_it_once(tmp_path):
    path, cache = tmp_path / "cases.yml", RunCache(tmp_path)
    path.write_text("- {prompt: '{{ 1 + 1 }}', contains: x}")

    def planned(**given):
        given = {"model": "/srv/small", "probes": "cases.yml", **given}
        return cases_file.planned_cases(read_variables(given), deploy(**given)["plan"], tmp_path.joinpath, cache)

    assert planned() == {"default": {"path": str(path), "allow_regression": False}}
    path.unlink()
    assert cases_file.cached_cases(str(path), cache)["cases"][0]["body"]["prompt"] == "{{ 1 + 1 }}"
    (tmp_path / "chat.yml").write_text("- {messages: [{role: user, content: Hi}], contains: x}")
    with pytest.raises(Refusal, match="the case 'number 1' needs a chat model"):
        planned(probes="chat.yml")
    with pytest.raises(Refusal, match=r"Cannot read .*other\.yml"):
        planned(probes="other.yml")
    with pytest.raises(Refusal, match=r"the service vectors is for embedding. Set its probes to \[\]"):
        planned(services={"chat": {}, "vectors": {"model": "/srv/encoder"}})
    assert list(planned(services={"chat": {}, "vectors": {"model": "/srv/encoder", "probes": []}})) == ["chat"]


def random_value(chance, depth=2):
    kind, size = chance.randrange(4) if depth else 0, chance.randrange(4)
    if kind == 2:
        return [random_value(chance, depth - 1) for _ in range(size)]
    if kind == 3:
        return {name: random_value(chance, depth - 1) for name in chance.sample(NAMES, size)}
    return chance.choice(SCALARS)


def random_schema(chance, depth=2):
    def inner():
        return random_schema(chance, depth - 1) if depth and chance.random() < 0.8 else chance.random() < 0.7

    makers = {
        "type": lambda: chance.choice([chance.choice(cases_file.TYPE_NAMES), chance.sample(cases_file.TYPE_NAMES, 3)]),
        "const": lambda: random_value(chance, 1),
        "enum": lambda: [random_value(chance, 1) for _ in range(6)],
        "anyOf": lambda: [inner(), inner()],
        "required": lambda: chance.sample(NAMES, chance.randrange(3)),
        "properties": lambda: {name: inner() for name in chance.sample(NAMES, 2)},
        "items": inner,
        "additionalProperties": inner,
        **{name: lambda: chance.choice([0, 1, 2, 2.0, 3]) for name in LIMITS},
    }
    assert makers.keys() == cases_file.KEYWORDS.keys() - set(cases_file.ANNOTATIONS)
    return {name: makers[name]() for name in chance.sample(list(makers), chance.randrange(1, 4))}


def test_the_checker_agrees_with_the_jsonschema_library():
    chance, verdicts, broken = random.Random(0), Counter(), set()
    for _ in range(2000):
        schema = random_schema(chance)
        oracle = jsonschema.Draft202012Validator(schema)
        for value in (random_value(chance) for _ in range(15)):
            errors = list(oracle.iter_errors(value))
            assert (violation(value, schema) is None) == (not errors), (value, schema)
            verdicts[not errors] += 1
            broken |= {error.validator for error in errors}
    assert min(verdicts.values()) > 5000
    assert broken >= cases_file.KEYWORDS.keys() - {*cases_file.ANNOTATIONS, "properties"}


def test_a_schema_that_is_accepted_can_be_checked(read):
    chance, verdicts = random.Random(0), Counter()
    for _ in range(600):
        schema = random_schema(chance, 1)
        schema[chance.choice(list(schema))] = random_value(chance, 1)
        try:
            (case,) = read(yaml.safe_dump([{"prompt": "Hi", "json_schema": schema}]))["cases"]
        except Refusal:
            verdicts["refused"] += 1
            continue
        verdicts["accepted"] += 1
        assert json.loads(json.dumps(case["schema"])) == schema
        oracle = jsonschema.Draft202012Validator(schema)
        for value in (random_value(chance) for _ in range(15)):
            assert (violation(value, schema) is None) == oracle.is_valid(value), (value, schema)
    assert min(verdicts["refused"], verdicts["accepted"]) > 50
