"""Reads vllm_gateway_extra_config. It may hold secrets, so no refusal here repeats its lines."""

from __future__ import annotations

from typing import get_args

from ...module_utils._contracts.gateway import ExtraConfig, ExtraPlace
from .._base.refusal import Refusal, did_you_mean

VARIABLE = "vllm_gateway_extra_config"
PLACES: tuple[ExtraPlace, ...] = get_args(ExtraPlace)
# The words with which HAProxy starts a new section, wherever they stand and however they are indented.
SECTION_WORDS = frozenset(
    {"global", "defaults", "frontend", "backend", "listen", "userlist", "peers", "resolvers", "mailers", "cache"}
    | {"program", "http-errors", "ring", "log-forward", "log-profile", "fcgi-app", "crt-store", "traces", "acme"}
)


def read_extra_config(value: object) -> ExtraConfig:
    given = {"sections": value} if isinstance(value, str) else value
    if not isinstance(given, dict):
        raise _refusal(f"{VARIABLE} must be text with whole sections, or a map with the keys {', '.join(PLACES)}.")
    for key in given.keys() - set(PLACES):
        raise _refusal(f"{VARIABLE} has a key that is not known. {did_you_mean(key, PLACES)}")
    return {place: lines for place in PLACES if (lines := _lines(place, given.get(place)))}


def _lines(place: ExtraPlace, value: object) -> list[str]:
    texts = value if isinstance(value, list) else [] if value is None else [value]
    if not all(isinstance(text, str) for text in texts):
        raise _refusal(f"{VARIABLE}.{place} must be text, or a list of lines. Put a line that has a colon in quotes.")
    lines = [line.strip() for text in texts for line in str(text).splitlines()]
    first_words = {number: line.split()[0] for number, line in enumerate(lines, 1) if line and line[0] != "#"}
    if not first_words:
        return []
    if place == "sections":
        # HAProxy would take such lines for part of whichever of our sections happens to come last.
        if first_words[min(first_words)] not in SECTION_WORDS:
            raise _refusal(
                f"The text of {VARIABLE} must start with a section, such as `backend NAME`. To add lines to "
                "the gateway's own sections, write a map from global, defaults, frontend or backend to those lines."
            )
        return lines
    for number, word in first_words.items():
        # The rest of our own section would become a part of the new one.
        if word in SECTION_WORDS:
            raise _refusal(f"Line {number} of {VARIABLE}.{place} starts a new section. Move it to the key sections.")
    return lines


def _refusal(text: str) -> Refusal:
    return Refusal("invalid_setting", text)
