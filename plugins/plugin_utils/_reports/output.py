"""What all reports share: columns for a terminal, and files on the controller."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ...module_utils._base.errors import OperatorError

MOST_HOSTS_NAMED = 4


def columns(headings: Sequence[str], rows: Sequence[Sequence[str]], right_aligned: Collection[str] = ()) -> str:
    """A row of two cells is a name and a remark, which runs on across the table."""
    rows = [headings, *rows]
    full = [row for row in rows if len(row) == len(headings)]
    widths = [max(len(row[0]) for row in rows), *(max(len(row[n]) for row in full) for n in range(1, len(headings)))]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if heading in right_aligned and row in full else cell.ljust(width)
            for cell, width, heading in zip(row, widths, headings, strict=False)
        ).rstrip()
        for row in rows
    )


def grouped(texts_by_host: Mapping[str, Sequence[str]]) -> list[str]:
    """Each text once, with the hosts that it applies to."""
    said: dict[str, list[str]] = {}
    for name, texts in texts_by_host.items():
        for text in texts:
            said.setdefault(text, []).append(name)
    return [f"{some_hosts(names)}: {text}" for text, names in said.items()]


def service_label(host: str, service: str) -> str:
    return host if service == "default" else f"{host}/{service}"


def file_stem(text: str) -> str:
    """Distinct for distinct names, and never a path."""
    return re.sub(r"[^A-Za-z0-9._-]", lambda match: f"+{ord(match[0]):x}+", text)


def write_reports(folder: str | Path, files: Mapping[str, str]) -> str:
    """Returns the line that tells the operator where they are."""
    place = Path(folder).expanduser().absolute()
    try:
        place.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (place / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise OperatorError(
            f"Cannot write {', '.join(files)} to {place}: {error.strerror}. Name another place."
        ) from None
    return f"Wrote {' and '.join(files)} in {place}."


def some_hosts(names: list[str], most: int = MOST_HOSTS_NAMED) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")
