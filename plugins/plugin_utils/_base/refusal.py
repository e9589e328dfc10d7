"""How the planner says no."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...module_utils._base.errors import OperatorError


class Refusal(OperatorError):
    """``hints`` are changes to one service's settings that may help. Those that do become ``suggestions``."""

    def __init__(self, code: str, text: str, hints: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(text)
        self.code = code
        self.hints = list(hints)
        self.service: str | None = None
        self.suggestions: list[dict[str, Any]] = []

    def as_dict(self) -> dict[str, Any]:
        return {"code": self.code, "text": self.text, "suggestions": self.suggestions}


@contextmanager
def blamed_on(service: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        refusal.service = service
        raise


def closest(word: object, known: Iterable[str], cutoff: float = 0.65) -> str | None:
    matches = difflib.get_close_matches(str(word).lower(), sorted(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def did_you_mean(word: object, known: Iterable[str]) -> str:
    names = sorted(known)
    match = closest(word, names)
    return f"Did you mean {match}?" if match else f"Choose from: {', '.join(names)}."
