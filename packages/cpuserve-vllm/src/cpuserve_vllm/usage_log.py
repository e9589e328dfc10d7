"""Keeps each team's totals on disk, where they outlast the engine and `status` reads them.

A process takes the first log in the folder that no other has locked, and carries its totals on. So processes never wait
for each other, and there are only as many logs as have ever been in use at once. A log's first line has its format's
version. Each other line has the totals of one team and model, and replaces the earlier lines of that pair.

The other engines' overlays have a copy, so it imports nothing but the standard library.
"""

from __future__ import annotations

import fcntl
import itertools
import json
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
FOLDER_VARIABLE = "CPUSERVE_USAGE_DIR"
LINES_BETWEEN_REWRITES = 5000


class UsageLog:
    def __init__(self, folder: str | None) -> None:
        self._folder, self._turn = folder, threading.Lock()
        self._path: Path | None = None
        self._totals: dict[tuple[str, str], dict[str, Any]] = {}
        self._lines_left, self._is_failing = 0, False

    def add(self, team: str, model: str, wait_seconds: float, prompt_tokens: int, answer_tokens: int) -> None:
        """Counts one request. What cannot be written now, as on a full disk, is written with a later one."""
        if not self._folder:
            return
        with self._turn:
            self._count(
                {"team": team, "model": model, "requests": 1, "wait_seconds": wait_seconds}
                | {"prompt_tokens": prompt_tokens, "answer_tokens": answer_tokens}
            )
            try:
                self._path = self._path or self._take_over(Path(self._folder))
                self._write(self._path, self._totals[team, model])
                self._is_failing = False
            except OSError as error:
                if not self._is_failing:
                    print(f"Cannot store the teams' usage: {error}", flush=True)
                self._lines_left, self._is_failing = 0, True

    def _count(self, row: dict[str, Any]) -> None:
        before = self._totals.get((row["team"], row["model"]), {})
        counts = ("requests", "wait_seconds", "prompt_tokens", "answer_tokens")
        self._totals[row["team"], row["model"]] = row | {name: before.get(name, 0) + row[name] for name in counts}

    def _take_over(self, folder: Path) -> Path:
        paths = (folder / f"{number}.jsonl" for number in itertools.count())
        return next(filter(self._takes, paths))

    def _takes(self, path: Path) -> bool:
        """A log that is in use, or of another format, is left as it is."""
        with path.with_suffix(".lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            header, *lines = path.read_bytes().split(b"\n") if path.exists() else [_header().encode()]
            if header != _header().encode():
                return False
            # This copy holds the lock until the process ends.
            os.dup(lock.fileno())
        stored = {}
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):  # a loss of power has cut it short
                row = json.loads(line)
                stored[row["team"], row["model"]] = row
        for row in stored.values():
            self._count(row)
        return True

    def _write(self, path: Path, row: dict[str, Any]) -> None:
        """A line is only handed to the kernel, so that the request does not wait for the disk."""
        if self._lines_left and path.exists():
            with path.open("a") as file:
                file.write(f"\n{json.dumps(row)}")
            self._lines_left -= 1
            return
        with path.with_suffix(".new").open("w") as draft:
            draft.write("\n".join([_header(), *map(json.dumps, self._totals.values())]))
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, path)
        self._lines_left = LINES_BETWEEN_REWRITES


def _header() -> str:
    return json.dumps({"format_version": FORMAT_VERSION})


record = UsageLog(os.environ.get(FOLDER_VARIABLE)).add
