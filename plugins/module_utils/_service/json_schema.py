"""Checks a value against the common keywords of JSON Schema 2020-12. The controller refuses all others."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterator
from typing import Any

from .._contracts.raw import RawJson

# Python's type of parsed JSON -> the schema's name for it. A whole number is an integer too.
TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    type(None): "null",
}
# Keyword -> the type that it limits, and how a value or its length must compare with the limit.
LIMITS = {
    "minimum": ("number", operator.ge),
    "maximum": ("number", operator.le),
    "exclusiveMinimum": ("number", operator.gt),
    "exclusiveMaximum": ("number", operator.lt),
    "minLength": ("string", operator.ge),
    "maxLength": ("string", operator.le),
    "minItems": ("array", operator.ge),
    "maxItems": ("array", operator.le),
}


def violation(value: object, schema: RawJson | bool, at: str = "$") -> str | None:
    """The first way in which the value breaks the schema, in words. ``at`` is what to call the value."""
    if isinstance(schema, bool):
        return None if schema else f"{at} is not allowed"
    return next(filter(None, _violations(value, schema, at)), None)


def _violations(value: Any, schema: RawJson, at: str) -> Iterator[str | None]:
    kind = TYPES[type(value)]
    kinds = {kind, "integer"} if kind == "number" and value % 1 == 0 else {kind}
    wanted = schema.get("type", kind)
    if kinds.isdisjoint([wanted] if isinstance(wanted, str) else wanted):
        yield f"{at} is not of type {json.dumps(wanted)}"
    if "const" in schema and not _equal(value, schema["const"]):
        yield f"{at} is not {json.dumps(schema['const'], ensure_ascii=False)}"
    if "enum" in schema and not any(_equal(value, choice) for choice in schema["enum"]):
        yield f"{at} is none of {json.dumps(schema['enum'], ensure_ascii=False)}"
    if "anyOf" in schema and all(violation(value, choice) for choice in schema["anyOf"]):
        yield f"{at} fits none of anyOf"
    for keyword, (limited, holds) in LIMITS.items():
        if keyword in schema and kind == limited:
            size = value if kind == "number" else len(value)
            yield None if holds(size, schema[keyword]) else f"{at} breaks {keyword}: {schema[keyword]}"
    if kind == "array":
        yield from (violation(item, schema.get("items", True), f"{at}[{index}]") for index, item in enumerate(value))
    if kind == "object":
        yield from (f"{at}.{name} is missing" for name in schema.get("required", ()) if name not in value)
        named, others = schema.get("properties", {}), schema.get("additionalProperties", True)
        yield from (violation(item, named.get(name, others), f"{at}.{name}") for name, item in value.items())


def _equal(one: Any, other: Any) -> bool:
    """As in JSON, where true is not 1."""
    if TYPES[type(one)] != TYPES[type(other)]:
        return False
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(_equal(one[name], other[name]) for name in one)
    if isinstance(one, list):
        return len(one) == len(other) and all(map(_equal, one, other))
    return bool(one == other)
