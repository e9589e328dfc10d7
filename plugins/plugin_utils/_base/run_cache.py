"""A value that is worked out once in a run, though each host's task is a process of its own."""

from __future__ import annotations

import fcntl
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any


class RunCache:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def get(self, key: list[Any], compute: Callable[[], Any]) -> Any:
        name = hashlib.sha256(json.dumps(key).encode()).hexdigest()
        with (self._folder / f"cpuserve-{name}").open("a+", encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            text = file.read()
            if not text:
                text = json.dumps(compute())
                file.write(text)
        return json.loads(text)
