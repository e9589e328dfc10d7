"""Splits a script or a pasted command into its commands' words. Nothing is run."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping

from ...module_utils._base.secrets import SECRET_NAME
from .._base.refusal import Refusal

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^{}]*))?\})")
# What only running it could tell, and a manual's <placeholder>.
UNKNOWABLE = re.compile(r"\$\((?:[^()]|\([^()]*\))*\)|`[^`\n]*`|(?<=[ =])<[\w .-]+>")
LONGEST_QUOTE, LONGEST_WORD = 20, 4096


def expanded(word: str, variables: Mapping[str, str]) -> str:
    """A variable that is unset or secret stays as a name."""

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if SECRET_NAME.search(name):
            return f"${name}"
        return variables.get(name) or (match[3] if match[3] is not None else variables.get(name, f"${name}"))

    result = VARIABLE.sub(value, word)
    if len(result) > LONGEST_WORD:
        raise Refusal("migration", f"One of its words is over the limit of {LONGEST_WORD} characters.")
    return result


def commands_in(text: str, env: Mapping[str, str]) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Each command's words, and the variables that it is given."""
    variables, exported = dict(env), dict(env)
    for raw in _commands(text):
        words = [part for word in raw for part in _parts(word, variables)]
        exports = words[:1] == ["export"]
        if not (exports or all(map(ASSIGNMENT.fullmatch, words))):
            yield words, dict(exported)
            continue
        for name, value in (match.groups() for match in map(ASSIGNMENT.fullmatch, words) if match):
            variables[name] = value
        exported |= {
            name: variables[name] for word in words[1:] if exports and (name := word.partition("=")[0]) in variables
        }


def _parts(word: str, variables: Mapping[str, str]) -> list[str]:
    """A variable may hold several flags."""
    value = expanded(word, variables)
    return value.split() if VARIABLE.fullmatch(word) and (value.startswith("-") or not value) else [value]


def _commands(text: str) -> Iterator[list[str]]:
    text = re.sub(r"(?m)^[ \t]*(#|```).*\n?", "", text)
    text = UNKNOWABLE.sub("$UNKNOWN", re.sub(r"\\[ \t]*\n", " ", text))
    lines = re.sub(r"(?<=\s)\d(?=>)", "", text).split("\n")
    while lines:
        tokens, used = _tokens(lines)
        del lines[:used]
        words: list[str] = []
        is_redirected = False
        for token in [*tokens, ";"]:
            if token in (";", "&", "&&", "|", "||"):
                yield from [words] * bool(words)
                words, is_redirected = [], False
            elif not (is_redirected := is_redirected or bool(re.fullmatch("&?>+&?", token))):
                words.append(token)


def _tokens(lines: list[str]) -> tuple[list[str], int]:
    """Those of the first line, with the next ones while a quote is open. A line of prose gives none."""
    for count in range(1, min(len(lines), LONGEST_QUOTE) + 1):
        lexer = shlex.shlex("\n".join(lines[:count]), posix=True, punctuation_chars=";&|>")
        lexer.whitespace_split = True
        try:
            return list(lexer), count
        except ValueError:
            if not re.search(r"[\s=]['\"]", lines[0]):
                break
    return [], 1
