"""Reads the header of a GGUF file: its metadata, and the shape and size of each tensor."""

from __future__ import annotations

import math
import struct
from typing import Any, NamedTuple

from ..._base.errors import OperatorError
from ..._contracts.raw import RawJson
from ..documents import Documents

# It holds the whole tokenizer, which takes up to 16 MiB.
LARGEST_HEADER, PIECE = 64 << 20, 4 << 20
NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
STRING, ARRAY = 8, 9
USUAL_ALIGNMENT = 32


class Tensor(NamedTuple):
    # Inputs first.
    shape: tuple[int, ...]
    kind: int
    size: int


class Header(NamedTuple):
    metadata: RawJson
    tensors: dict[str, Tensor]


class _Reader:
    def __init__(self, documents: Documents, path: str) -> None:
        self._source, self._path = documents.source, path
        self._limit = min(LARGEST_HEADER, documents.files[path]["size"])
        self._held, self.at = bytearray(), 0

    def take(self, size: int) -> bytearray:
        self.at += size
        if self.at > self._limit:
            raise ValueError(self.at)
        if (start := len(self._held)) < self.at:
            self._held += self._source.read(self._path, start, min(self._limit, self.at + PIECE) - start)
        return self._held[self.at - size : self.at]

    def numbers(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{codes}", self.take(struct.calcsize(f"<{codes}")))

    def value(self, kind: int) -> Any:
        if kind == STRING:
            return self.take(*self.numbers("Q")).decode(errors="replace")
        if kind != ARRAY:
            return self.numbers(NUMBERS[kind])[0]
        kind, count = self.numbers("IQ")
        if kind in NUMBERS:
            return list(self.numbers(f"{count}{NUMBERS[kind]}"))
        return [self.value(kind) for _ in range(self.few(count))]

    def few(self, count: int) -> int:
        """Each entry takes 8 bytes or more."""
        if 8 * count > self._limit - self.at:
            raise ValueError(count)
        return count


def read_header(documents: Documents, path: str) -> Header:
    reader, size = _Reader(documents, path), documents.files[path]["size"]
    try:
        if (start := bytes(reader.take(8))) == b"version ":
            text = f"{documents.source.name}: {path} is a Git LFS pointer. Run git lfs pull in that folder."
            raise OperatorError(text, code="model_invalid")
        if start not in (b"GGUF\2\0\0\0", b"GGUF\3\0\0\0"):
            raise ValueError(start)
        tensors, entries = map(reader.few, reader.numbers("QQ"))
        metadata = {reader.value(STRING): reader.value(*reader.numbers("I")) for _ in range(entries)}
        listed: list[Any] = [
            (reader.value(STRING), reader.numbers(f"{reader.numbers('I')[0]}Q"), *reader.numbers("IQ"))
            for _ in range(tensors)
        ]
        data_bytes = size - reader.at - -reader.at % metadata.get("general.alignment", USUAL_ALIGNMENT)
    except (ValueError, KeyError, TypeError, ArithmeticError, RecursionError, struct.error):
        raise documents.invalid(path, f"has no little-endian GGUF header of up to {LARGEST_HEADER >> 20} MiB") from None
    # A tensor ends where the next begins, so no table of the ever-growing quantisations is needed.
    listed.sort(key=lambda entry: entry[3])
    ends = [*(offset for *_rest, offset in listed[1:]), data_bytes]
    found = {name: Tensor(shape, kind, end - offset) for (name, shape, kind, offset), end in zip(listed, ends)}
    if found and _is_cut_short(*reversed(found.values())):
        raise documents.invalid(path, f"is cut short at {size} bytes")
    return Header(metadata, found)


def _is_cut_short(last: Tensor, *others: Tensor) -> bool:
    """Tensors of one kind take the same for each weight, but for their padding."""
    alike = max((one for one in others if one.kind == last.kind), key=lambda one: one.size, default=None)
    each = alike.size / max(1, math.prod(alike.shape)) if alike else 0
    return last.size <= 0 or last.size < 0.99 * each * math.prod(last.shape) - USUAL_ALIGNMENT
