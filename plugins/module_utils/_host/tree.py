"""Reads /proc and /sys below any root. A file that is missing or garbled reads as None."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Callable

from .._base.cpulist import parse_list, parse_mask


class Tree:
    def __init__(self, root: str) -> None:
        self.root = Path(root)

    def path(self, name: str) -> Path:
        return self.root / name.lstrip("/")

    def text(self, name: str) -> str | None:
        try:
            raw = self.path(name).read_bytes()
        except OSError:
            return None
        # Some kernels end sysfs values with a NUL byte.
        return raw.decode("utf-8", "replace").replace("\0", "").strip()

    def lines(self, name: str) -> list[str]:
        return (self.text(name) or "").splitlines()

    def number(self, name: str) -> int | None:
        try:
            return int(self.text(name) or "")
        except ValueError:
            return None

    def ids(self, name: str) -> set[int] | None:
        return self._parsed(name, parse_list)

    def mask(self, name: str) -> set[int] | None:
        return self._parsed(name, parse_mask)

    def children(self, folder: str) -> list[str]:
        try:
            return sorted(entry.name for entry in self.path(folder).iterdir())
        except OSError:
            return []

    def numbered(self, folder: str, prefix: str) -> list[int]:
        """The N of every ``folder/prefixN``."""
        matches = (re.fullmatch(rf"{prefix}(\d+)", name) for name in self.children(folder))
        return sorted(int(match[1]) for match in matches if match)

    def _parsed(self, name: str, parse: Callable[[str], set[int]]) -> set[int] | None:
        text = self.text(name)
        try:
            return None if text is None else parse(text)
        except ValueError:
            return None
