"""A model's JSON files and its card, read within stated limits."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from .._base.errors import OperatorError
from .._contracts.raw import RawJson
from .sources import Source

LARGEST_CONFIG = 4 << 20
LARGEST_INDEX = 64 << 20
CARD = "README.md"
# It passes through Ansible's templating, so it has no braces.
LICENSE = re.compile(r"\w[\w .+()-]{0,99}", re.ASCII)


class Documents:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.files = {file["path"]: file for file in source.files()}

    def optional(self, path: str, limit: int = LARGEST_CONFIG) -> RawJson:
        """The JSON object in the file; empty if the model has no such file."""
        document = self._parsed(path, limit) if path in self.files else {}
        if not isinstance(document, dict):
            raise self.invalid(path, "does not hold a JSON object")
        return document

    def optional_list(self, path: str) -> list[object]:
        document = self._parsed(path, LARGEST_CONFIG) if path in self.files else []
        if not isinstance(document, list):
            raise self.invalid(path, "does not hold a JSON list")
        return document

    def read(self, path: str, limit: int = LARGEST_CONFIG) -> bytes:
        size = self.files[path]["size"]
        if size > limit:
            raise self.invalid(path, f"is {size} bytes long, over the limit of {limit >> 20} MiB")
        return self.source.read(path, 0, size) if size else b""

    def license(self, otherwise: object = None) -> str | None:
        """From the YAML at the top of the model card. With the licence "other", license_name says which."""
        card = ""
        with suppress(OperatorError):  # serving needs no card, so a mirror may withhold it
            card = self.read(CARD).decode("utf-8-sig", "replace").replace("\r", "") if CARD in self.files else ""
        top = re.match(r"\s*--- *\n(.*?)\n---", card, re.DOTALL)
        # A value may be a list, on its own line or on those below.
        values = dict(re.findall(r"^(license(?:_name)?):(.*(?:\n *- .*)*)", top[1] if top else "", re.MULTILINE))
        names = {
            key: " and ".join(map(str.strip, LICENSE.findall(re.sub("#.*", "", text)))) for key, text in values.items()
        }
        stated = names.get("license") or str(otherwise or "")
        name = names.get("license_name") or stated if stated in ("", "other") else stated
        return name if LICENSE.fullmatch(name) and name != "null" else None

    def _parsed(self, path: str, limit: int) -> object:
        raw = self.read(path, limit)
        try:
            return json.loads(raw, object_pairs_hook=_unambiguous)
        except RecursionError:
            raise self.invalid(path, "is nested too deeply") from None
        except UnicodeDecodeError as error:
            text = f"{self.source.name}/{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8."
            raise OperatorError(text, code="model_invalid") from None
        except ValueError as error:
            raise self.invalid(path, f"is not valid JSON ({error})") from None

    def invalid(self, path: str, problem: str) -> OperatorError:
        place = f"{path} of {self.source.name}" if self.source.part else f"{self.source.name}/{path}"
        text = f"{place} {problem}. Restore it from the model's publisher."
        return OperatorError(text, code="model_invalid")


def _unambiguous(pairs: list[tuple[str, object]]) -> RawJson:
    document: RawJson = {}
    for key, value in pairs:
        if key in document and document[key] != value:
            raise ValueError(f"{key} is given twice, with different values")
        document[key] = value
    return document
