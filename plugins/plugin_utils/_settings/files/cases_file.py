"""The file of cases that vllm_probes may name."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, StrictStr, model_validator

from ....module_utils._base.paths import fingerprint
from ....module_utils._contracts.deployment import CaseChoice
from ....module_utils._contracts.plan import Plan
from ....module_utils._contracts.raw import RawJson
from ....module_utils._contracts.record import Case, Cases
from ....module_utils._service.json_schema import LIMITS, TYPES, violation
from ..._base.refusal import Refusal, did_you_mean
from ..._base.run_cache import RunCache
from ..._base.validation import Count, Input, Line, Whole, validated
from ..._base.yaml_file import read_yaml
from ..variables import Variables

CODE = "invalid_cases"
MOST_CASES = 1000
MOST_TOKENS = 8192
TYPE_NAMES = sorted({*TYPES.values(), "integer"})
# These describe a schema, and constrain nothing.
ANNOTATIONS = ("$schema", "$comment", "title", "description", "default", "examples")
NUMBER, LENGTH = {"type": "number"}, {"type": "integer", "minimum": 0}
# Each keyword that hosts check -> a schema for its value, and that in words.
KEYWORDS: dict[str, tuple[RawJson, str]] = {
    "type": (
        {"anyOf": [{"enum": TYPE_NAMES}, {"type": "array", "minItems": 1, "items": {"enum": TYPE_NAMES}}]},
        f"one or more of {', '.join(TYPE_NAMES)}, with null in quotes",
    ),
    "const": ({}, ""),
    **dict.fromkeys(("enum", "anyOf"), ({"type": "array", "minItems": 1}, "a list")),
    "required": ({"type": "array", "items": {"type": "string"}}, "a list of names, as text"),
    "properties": ({"type": "object"}, "a map from names to schemas"),
    **dict.fromkeys(("items", "additionalProperties", *ANNOTATIONS), ({}, "")),
    **{name: (NUMBER, "a number") if LIMITS[name][0] == "number" else (LENGTH, "a whole number") for name in LIMITS},
}
# With any of these, a request would not have one complete answer that is the same each time.
FIXED_FIELDS = ("temperature", "stream", "n", "max_completion_tokens")


def _checkable(schema: object, *, at: str = "") -> object:
    """Refuses a schema that hosts would check only in part."""
    if isinstance(schema, bool):
        return schema
    if not isinstance(schema, dict):
        raise ValueError(f"{at.rstrip('.')} must be a schema, such as {{type: string}}")
    for keyword, value in schema.items():
        if keyword not in KEYWORDS:
            known = ", ".join(name for name in KEYWORDS if name not in ANNOTATIONS)
            raise ValueError(f"{at}{keyword:.60} is not a keyword that can be checked. Use only {known}")
        if violation(value, KEYWORDS[keyword][0]):
            raise ValueError(f"{at}{keyword} must be {KEYWORDS[keyword][1]}")
    if schema.get("type") == "string" and not all(isinstance(choice, str) for choice in schema.get("enum", ())):
        raise ValueError(f"{at}enum must list text. Put numbers, and words such as yes and no, in quotes")
    inner = {name: schema[name] for name in ("items", "additionalProperties") if name in schema}
    inner |= {f"properties.{name}": part for name, part in schema.get("properties", {}).items()}
    inner |= {f"anyOf.{index}": part for index, part in enumerate(schema.get("anyOf", ()))}
    for name, part in inner.items():
        _checkable(part, at=f"{at}{name}.")
    return schema


def _plain(value: object) -> object:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("it holds a date, or another value that JSON lacks. Put that in quotes") from None
    return value


def _share(value: object) -> str:
    """As an exact fraction, since 0.07 * 100 is above 7 in floating point."""
    found = re.fullmatch(r"(\d{1,3}(?:\.\d{1,20})?)\s?(%?)", str(value))
    if not found or (share := Fraction(found[1]) / (100 if found[2] else 1)) > 1:
        raise ValueError("write a share such as 90% or 0.9")
    return str(share)


Json = Annotated[RawJson, AfterValidator(_plain)]
# A number is refused, because YAML has by now made 1.1 of 1.10, and 7 of 007.
Text = Annotated[StrictStr, Field(min_length=1)]
Texts = Annotated[list[Text], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]


class ToolCall(Input):
    name: Text
    arguments: Json = {}


class WrittenCase(Input):
    name: Annotated[Line, Field(max_length=100)] | None = None
    prompt: Text | None = None
    messages: list[Json] = []
    tools: list[Json] = []
    max_tokens: Annotated[Count, Field(le=MOST_TOKENS)] = 256
    body: Json = {}
    contains: Texts = []
    not_contains: Texts = []
    equals: Text | None = None
    json_schema: Annotated[Json, AfterValidator(_checkable)] | None = None
    tool_call: (
        Annotated[ToolCall, BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)] | None
    ) = None

    @model_validator(mode="after")
    def _is_whole(self) -> WrittenCase:
        if bool(self.prompt) == bool(self.messages):
            raise ValueError("give either prompt or messages")
        if not all("role" in message and len(message) > 1 for message in self.messages):
            raise ValueError("give each of messages a role and its content")
        if not (self.contains or self.not_contains or self.equals or self.tool_call or self.json_schema is not None):
            raise ValueError("it expects nothing. Add contains, not_contains, equals, json_schema or tool_call")
        for key in self.body.keys() & {*FIXED_FIELDS, "prompt", "messages", "tools", "max_tokens"}:
            why = "each case gets one whole answer, at temperature 0" if key in FIXED_FIELDS else "it goes beside body"
            raise ValueError(f"take {key} out of body: {why}")
        functions = [tool.get("function") for tool in self.tools]
        offered = [str(one["name"]) for one in functions if isinstance(one, dict) and "name" in one]
        if len(offered) < len(self.tools) or (self.tool_call and not offered):
            raise ValueError("list its tools, each as {type: function, function: {name: ..., parameters: ...}}")
        if self.tool_call and (name := self.tool_call.name) not in offered:
            raise ValueError(f"{name:.60} is not among its tools. {did_you_mean(name, offered)}")
        return self

    def as_case(self, name: str) -> Case:
        asked = self.model_dump(include={"prompt", "messages", "tools", "max_tokens"})
        arguments = self.tool_call.arguments if self.tool_call else {}
        case: Case = {
            "id": "",
            "name": "",
            "body": {key: value for key, value in asked.items() if value} | self.body | {"temperature": 0},
            "contains": self.contains,
            "not_contains": self.not_contains,
            "equals": self.equals and self.equals.strip(),
            "schema": self.json_schema,
            "tool": self.tool_call.name if self.tool_call else None,
            "arguments": {
                "type": "object",
                "required": list(arguments),
                "properties": {key: {"const": value} for key, value in arguments.items()},
            },
        }
        return case | {"id": fingerprint([json.dumps(case)])[:16], "name": name}


class CasesFile(Input):
    format_version: Annotated[Count, Field(le=1)] = 1
    pass_rate: Annotated[str, BeforeValidator(_share)] = "1"
    tolerance: Whole = 0
    timeout: Annotated[Count, Field(le=86_400)] = 300
    cases: Annotated[list[object], Field(min_length=1, max_length=MOST_CASES)]


def read_cases(path: Path) -> Cases:
    document = read_yaml(path, CODE)
    file = validated(CasesFile, {"cases": document} if isinstance(document, list) else document, f"{path}: ", CODE)
    cases: dict[str, Case] = {}
    for number, given in enumerate(file.cases, 1):
        named = f" ({given['name']!s:.100})" if isinstance(given, dict) and given.get("name") else ""
        where = f"{path}, case {number}{named}: "
        case = validated(WrittenCase, given, where, CODE)
        name = case.name or f"number {number}"
        if name in cases:
            raise Refusal(CODE, f"{where}an earlier case has that name. Give each its own.")
        cases[name] = case.as_case(name)
    return {
        "file": path.name,
        "cases": list(cases.values()),
        "least_passes": math.ceil(Fraction(file.pass_rate) * len(cases)),
        "tolerance": file.tolerance,
        "timeout": file.timeout,
        "allow_regression": False,
    }


def cached_cases(path: str, cache: RunCache) -> Cases:
    """Every host of a run gets the cases that were planned, even if the file is edited meanwhile."""
    return cache.get(["cases", path], lambda: read_cases(Path(path)))


def planned_cases(
    variables: Variables, plan: Plan | None, find_file: Callable[[str], Path], cache: RunCache
) -> dict[str, CaseChoice]:
    """Checks each service's file. A host's plan only names it, so that Ansible never templates a prompt."""
    found: dict[str, CaseChoice] = {}
    for name, service in plan["services"].items() if plan else ():
        choice = variables.choices.get(name)
        if not (choice and choice.state == "present" and isinstance(choice.probes, str)):
            continue
        path, api = str(find_file(choice.probes)), service["api"]
        if api not in ("chat", "completion"):
            text = f"{path} has cases for a model that writes text, but the service {name} is for {api}."
            raise Refusal(CODE, f"{text} Set its probes to [].")
        for case in cached_cases(path, cache)["cases"]:
            if api == "completion" and case["body"].keys() & {"messages", "tools"}:
                text = f"{path}: the case {case['name']!r} needs a chat model, and the service {name} has none."
                raise Refusal(CODE, f"{text} Give the case a prompt, and no tools.")
        found[name] = {"path": path, "allow_regression": variables.operation.allow_regression}
    return found
