"""Commands and files on the host."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable

from .._contracts.deployment import Difference
from .._contracts.raw import RawJson
from .downloads import without_credentials
from .errors import OperatorError

SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
OUTPUT_LINES = 15


def attempt(command: Sequence[str | Path], env: dict[str, str] | None = None, **options: Any) -> tuple[int, str]:
    """Exit status and output; 127 if the program is missing."""
    try:
        done = subprocess.run(
            [str(word) for word in command],
            env={"PATH": SEARCH_PATH, "LC_ALL": "C.UTF-8", **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
            **options,
        )
    except OSError as error:
        return 127, f"{command[0]}: {error.strerror}"
    return done.returncode, done.stdout.decode("utf-8", "replace")


def run(command: Sequence[str | Path], failure: str, env: dict[str, str] | None = None, **options: Any) -> str:
    status, output = attempt(command, env, **options)
    if status:
        lines = without_credentials(output).strip().splitlines()[-OUTPUT_LINES:]
        if "No space left on device" in output:
            failure += " The disk is full."
        raise OperatorError(failure, output=lines)
    return output


def read_text(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return None


def read_record(path: Path, format_version: int) -> RawJson | None:
    """One of our own versioned JSON files, or None if there is none."""
    text = read_text(path)
    if text is None:
        return None
    try:
        record: RawJson = json.loads(text)
        version = int(record["format_version"])
    except (ValueError, KeyError, TypeError):
        raise OperatorError(f"{path} is damaged. Delete it, and deploy again.") from None
    if version > format_version:
        raise OperatorError(f"{path} has format {version}, from a newer cpuserve.llm. Upgrade the collection.")
    return record


def to_json(value: object) -> str:
    return json.dumps(value, indent=1, sort_keys=True) + "\n"


def make_folder(path: Path) -> None:
    """Readable by the service's user, whatever the umask."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(0o755)


@contextmanager
def locked(path: Path, waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """``waiting`` is called again and again while another process has the lock."""
    make_folder(path.parent)
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600)) as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (fcntl.LOCK_NB if waiting else 0))
                break
            except BlockingIOError:
                if waiting:
                    waiting()
                time.sleep(0.2)
        yield


def write_text(path: Path, text: str, mode: int = 0o644, group: str | None = None) -> bool:
    """Replace the file in one step, and say whether it differed."""
    if read_text(path) == text and path.stat().st_mode & 0o777 == mode:
        return False
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    if group:
        shutil.chown(draft, group=group)
    draft.chmod(mode)
    draft.replace(path)
    return True


def file_diff(path: Path, before: str | None, after: str | None) -> Difference:
    """An entry for --diff."""
    return {"before_header": str(path), "after_header": str(path), "before": before or "", "after": after or ""}


def delete(path: Path) -> bool:
    if path.is_symlink() or path.is_file():
        path.unlink()
    elif path.exists():
        shutil.rmtree(path)
    else:
        return False
    return True


def children(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if folder.is_dir() else []


def release_page_cache(folder: Path) -> None:
    """In a container, an engine may count cached files as used memory, and then refuse a KV cache that fits."""
    os.sync()
    for parent, _folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
