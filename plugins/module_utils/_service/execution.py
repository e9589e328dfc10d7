"""What could keep the engines' user from running the programs and libraries that we install."""

from __future__ import annotations

import os
import re
from pathlib import Path

from . import paths, systemd
from .system import read_text

FAPOLICYD = Path("/etc/fapolicyd")
# vLLM is installed in the first, and loads the code that it compiles from the second.
CODE_FOLDERS = (paths.OPT, paths.CACHES)


def noexec_folders() -> list[str]:
    return [str(folder) for folder in CODE_FOLDERS if os.statvfs(nearest_folder(folder)).f_flag & os.ST_NOEXEC]


def nearest_folder(path: Path) -> Path:
    """The folder itself, or the one that it would be made in."""
    return next(folder for folder in (path, *path.parents) if os.path.isdir(folder))


def fapolicyd_blocks() -> bool:
    """Its rules are not evaluated: any that allows our user or our folders by name is taken on trust."""
    rules = read_text(FAPOLICYD / "compiled.rules") or read_text(FAPOLICYD / "fapolicyd.rules") or ""
    return bool(
        re.search(r"^deny", rules, re.MULTILINE)
        and not re.search(rf"^allow.*\b{paths.USER}\b", rules, re.MULTILINE)
        and not re.search(r"^permissive\s*=\s*1", read_text(FAPOLICYD / "fapolicyd.conf") or "", re.MULTILINE)
        and systemd.is_active("fapolicyd.service")
    )
