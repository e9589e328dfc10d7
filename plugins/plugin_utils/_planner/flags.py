"""Holds one flag against what the version's own parser takes, and reads the values of those that pass through."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from .refusal import Refusal, closest, did_you_mean
from .units import parse_engine_number
from .versions import Flag, Release, all_tables

_SPECULATION = "Use --speculative-config."
_ROPE = "Put rope_parameters and max_position_embeddings in --hf-overrides."
# Flags that guides and charts still carry -> what to do now.
RETIRED = {
    "--disable-log-requests": "That is now the default, so remove it, or write --no-enable-log-requests.",
    "--task": "Use --runner=pooling, with --convert=embed or --convert=classify for a model made to generate.",
    "--device": "The CPU build needs none. Remove it.",
    "--swap-space": "Nothing is swapped any more. Remove it.",
    "--guided-decoding-backend": "Use --structured-outputs-config.backend.",
    "--enable-reasoning": "--reasoning-parser alone now turns it on.",
    "--override-pooler-config": "Use --pooler-config.",
    "--disable-mm-preprocessor-cache": "Use --mm-processor-cache-gb=0.",
    "--rope-scaling": _ROPE,
    "--rope-theta": _ROPE,
    "--speculative-model": _SPECULATION,
    "--num-speculative-tokens": _SPECULATION,
}
# vLLM lets a JSON setting hold numbers such as 80m.
_BARE_SIZE = re.compile(r'("(?:[^"\\]|\\.)*")|\b\d+(?:\.\d+)?[kKmMgGtT]\b')


@dataclass(frozen=True)
class Given:
    """One flag, as the operator wrote it."""

    words: list[str] = field(compare=False)
    values: list[str]
    negated: bool = False


class Passed(dict[str, Given]):
    """The flags that pass through to vLLM, by their full name, less any "no-" and with any dotted key."""

    def is_on(self, name: str) -> bool:
        return name in self and not self[name].negated

    def value(self, name: str) -> str | None:
        values = self[name].values if name in self else []
        return values[0] if values and values[0] not in ("", "None") else None

    def number(self, name: str) -> float | None:
        try:
            number = float(self.value(name) or "")
        except ValueError:
            return None
        return number if math.isfinite(number) else None

    def setting(self, name: str) -> dict[str, Any]:
        """A JSON object. As in vLLM, dotted keys replace an object that was given whole."""
        dotted = [(path.split(".")[1:], self.value(path) or "") for path in self if path.startswith(f"{name}.")]
        whole = read_json(text) if not dotted and (text := self.value(name)) else {}
        found = whole if isinstance(whole, dict) else {}
        for (*parents, key), text in dotted:
            inner = found
            for parent in parents:
                inner[parent] = inner[parent] if isinstance(inner.get(parent), dict) else {}
                inner = inner[parent]
            inner[key.removesuffix("+")] = text.split(",") if key.endswith("+") else _dotted_value(text)
        return found

    def words(self) -> Iterator[str]:
        return (word for given in self.values() for word in given.words)


def read_json(text: str) -> Any:
    """None if it is not JSON."""
    try:
        return json.loads(_BARE_SIZE.sub(lambda found: found[1] or str(parse_engine_number(found[0])), text))
    except (ValueError, RecursionError):
        return None


def full_spelling(spelling: str, release: Release, where: str) -> str | None:
    """What an abbreviation stands for. None if only a version that we do not know could have the flag."""
    spellings = release.table.spellings
    if spelling in spellings:
        return spelling
    longer = [known for known in spellings if known.startswith(spelling)] if spelling.startswith("--") else []
    lacks_a_dash = f"-{spelling}" in spellings
    if not release.is_known and not lacks_a_dash:
        return None
    if len(longer) == 1 and spelling not in RETIRED:
        return longer[0]
    advice = f"Did you mean -{spelling}?" if lacks_a_dash else _advice(spelling, longer, release)
    raise Refusal("invalid_setting", f"{where} holds {spelling:.80}, which is not a flag of {release}. {advice}")


def check_values(flag: str, name: str, values: list[str], release: Release, where: str) -> None:
    """``flag`` is as it was written, and ``name`` is its name in the table."""
    rules = release.table.flags[name]
    key = flag.partition(".")[2]
    problem = _key_problem(name, rules, key, values) if key else _count_problem(name, rules, values)
    for value in () if key else values:
        problem = problem or _value_problem(rules, value)
    if problem:
        raise Refusal("invalid_setting", f"{where}: {flag:.80} {problem}")


def _advice(spelling: str, longer: list[str], release: Release) -> str:
    if spelling in RETIRED:
        return RETIRED[spelling]
    others = [table.version for table in all_tables() if spelling in table.spellings]
    if others:
        return f"Remove it, or set vllm_version to {' or '.join(others)}."
    if spelling.startswith("--no-") and f"--{spelling[5:]}" in release.table.spellings:
        return f"Leave --{spelling[5:]} out instead."
    meant = " or ".join(longer[:4]) or closest(spelling, release.table.spellings, cutoff=0.85)
    return f"Did you mean {meant}?" if meant else "Remove it; `vllm serve --help=all` lists the flags."


def _count_problem(name: str, rules: Flag, values: list[str]) -> str | None:
    if rules.takes == "nothing" and values:
        return f"takes no value. Write {name}{f' or --no-{name[2:]}' if rules.negatable else ' alone'}."
    if (rules.takes == "one" and len(values) != 1) or (rules.takes == "optional" and len(values) > 1):
        return f"takes one value. Write {name}=VALUE, as one list item."
    return f"takes one value or more. Write {name} VALUE." if rules.takes == "many" and not values else None


def _key_problem(name: str, rules: Flag, key: str, values: list[str]) -> str | None:
    if rules.takes != "one" or rules.choices or rules.kind in ("int", "float"):
        return f"has a dotted key, but {name} takes no JSON object."
    if len(values) != 1:
        return f"takes one value. Write {name}.{key:.60}=VALUE."
    return _unknown_key(rules, [key.partition(".")[0].removesuffix("+")])


def _value_problem(rules: Flag, value: str) -> str | None:
    if rules.choices and value not in rules.choices:
        return f"is {value!r:.60}. {did_you_mean(value, rules.choices)}"
    if value in ("", "None") and rules.optional:
        return None
    if rules.kind == "json":
        document = read_json(value)
        if not isinstance(document, dict | list):
            return 'takes JSON, with double quotes, such as {"key": 1}. In YAML, put single quotes around the item.'
        return _unknown_key(rules, list(document)) if isinstance(document, dict) else None
    try:
        {"int": int, "float": float, "text": str}[rules.kind](value)
    except ValueError:
        return f"is {value!r:.60}, but it takes a {'whole ' if rules.kind == 'int' else ''}number."
    return None


def _unknown_key(rules: Flag, keys: list[str]) -> str | None:
    unknown = [key for key in keys if key not in rules.keys and key.replace("-", "_") not in rules.keys]
    if not rules.keys or not unknown:
        return None
    meant = closest(unknown[0], rules.keys, cutoff=0.8)
    return (
        f"has the key {unknown[0]:.60}, which vLLM does not know. {f'Did you mean {meant}?' if meant else 'Remove it.'}"
    )


def _dotted_value(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError):
        return parse_engine_number(text)
    return text
