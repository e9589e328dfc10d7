"""The one exception that is shown to operators as it stands, without a traceback."""

from __future__ import annotations

from typing import Any


class OperatorError(Exception):
    """A failure whose text names the cause and the fix. ``details`` join the task's result."""

    def __init__(self, text: str, **details: Any) -> None:
        super().__init__(text)
        self.text = text
        self.details = details
