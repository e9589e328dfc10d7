"""Downloaded model files that have gone bad on disk, from when they are found until engines have new ones."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import cast

from .._base import paths
from .._base.system import delete, read_record, to_json, write_text
from .._contracts.install import DAMAGE_FORMAT_VERSION, DamageRecord


def marked_files() -> dict[str, bool]:
    """Each -> whether it has been replaced since."""
    return {path: _identity(Path(path)) not in (identity, None) for path, identity in _recorded().items()}


def is_damaged(path: Path) -> bool:
    return marked_files().get(str(path)) is False


def mark(files: Iterable[Path]) -> None:
    _store(_recorded() | {str(path): _identity(path) or "" for path in files})


def forget_replaced() -> None:
    """Call this once the engines have restarted."""
    replaced = marked_files()
    _store({path: identity for path, identity in _recorded().items() if not replaced[path] and Path(path).exists()})


def _identity(path: Path) -> str | None:
    """A new download is renamed into place, so it is another file."""
    try:
        return f"{path.stat().st_ino} {path.stat().st_mtime_ns}"
    except OSError:
        return None


def _recorded() -> dict[str, str]:
    record = cast("DamageRecord | None", read_record(paths.DAMAGED, DAMAGE_FORMAT_VERSION))
    return record["files"] if record else {}


def _store(files: dict[str, str]) -> None:
    record: DamageRecord = {"format_version": DAMAGE_FORMAT_VERSION, "files": files}
    write_text(paths.DAMAGED, to_json(record)) if files else delete(paths.DAMAGED)
