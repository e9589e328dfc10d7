"""Runs one of our programs on an installed engine's own Python."""

from __future__ import annotations

import pwd
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._base import paths
from .._base.system import SEARCH_PATH, attempt, make_folder

# The exit statuses of the program `timeout`.
TIMED_OUT, NOT_EXECUTABLE, NOT_FOUND = 124, 126, 127
# The exit status, and the lines of output.
Ending = tuple[int, list[str]]


def environment_of(runtime: Path) -> dict[str, str]:
    return dict(line.split("=", 1) for line in (runtime / "runtime.env").read_text().splitlines())


def run_as_service_user(venv: Path, env: Mapping[str, str], arguments: Sequence[str], seconds: int) -> Ending:
    user = pwd.getpwnam(paths.USER)
    # Where the engines compile, so that a file system which forbids that is found out now.
    make_folder(paths.CACHES)
    with tempfile.TemporaryDirectory(dir=paths.CACHES, prefix="self-test-") as home:
        shutil.chown(home, user.pw_uid, user.pw_gid)
        return run_in(home, venv, env, arguments, seconds, user=user.pw_uid, group=user.pw_gid, extra_groups=[])


def run_in(
    home: str, venv: Path, env: Mapping[str, str], arguments: Sequence[str], seconds: int, **identity: Any
) -> Ending:
    status, output = attempt(
        ["timeout", "--kill-after=10", str(seconds), venv / "bin/python", *arguments],
        {**env, "PATH": f"{venv}/bin:{SEARCH_PATH}", "HOME": home, "TMPDIR": home},
        cwd=home,
        **identity,
    )
    return status, output.splitlines()


def reports_in(lines: list[str], word: str) -> Iterator[str]:
    """The rest of each line that starts with the word."""
    return (line.removeprefix(f"{word} ") for line in lines if line.startswith(f"{word} "))
