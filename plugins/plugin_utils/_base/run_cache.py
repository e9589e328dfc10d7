"""A value that is worked out once in a run, though each host's task is a process of its own."""

from __future__ import annotations

import fcntl
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

Value = TypeVar("Value")


class RunCache:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def get(self, key: Sequence[object], compute: Callable[[], Value]) -> Value:
        """The key and the value must be plain JSON."""
        with self._path(key).open("a+", encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            text = file.read()
            if not text:
                text = json.dumps(compute())
                file.write(text)
        value: Value = json.loads(text)
        return value

    def add_to_list(self, name: str, line: str) -> None:
        with self._path([name]).open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")

    def listed(self, name: str) -> list[str]:
        path = self._path([name])
        return path.read_text(encoding="utf-8").splitlines() if path.exists() else []

    def _path(self, key: Sequence[object]) -> Path:
        return self._folder / f"cpuserve-{hashlib.sha256(json.dumps(key).encode()).hexdigest()}"
