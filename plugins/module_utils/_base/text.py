"""Decodes a text file the way its author's editor saved it."""

from __future__ import annotations

import codecs

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def decode(raw: bytes) -> str:
    encoding = next((name for marks, name in MARKS if raw.startswith(marks)), None)
    if encoding is None and b"\0" in raw[:2]:
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    try:
        text = raw.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", "replace")
    # DOS tools end a file with Ctrl-Z.
    return text.lstrip("\ufeff").rstrip("\x1a\0")
