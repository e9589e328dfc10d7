"""Picks one quantisation from the GGUF files of a repository or a folder, with all its parts."""

from __future__ import annotations

import re

from ..._base.errors import OperatorError
from ..documents import Documents

FILE = re.compile(r"(?P<stem>.+?)(-(?P<part>\d{5})-of-(?P<parts>\d{5}))?\.gguf", re.IGNORECASE)
# Vision towers, importance matrices and drafts lie beside the models.
COMPANION = re.compile(r"(^|[/._-])(mmproj|imatrix)|(^|/)(mtp|eagle3|dflash)-", re.IGNORECASE)
QUANTISATION = re.compile(r"(UD-)?\b(I?Q\d\w*|TQ\d\w*|B?F(16|32)|[A-Z]{2}FP4\w*)$", re.IGNORECASE)


def chosen_files(documents: Documents) -> list[str]:
    """The first holds the metadata, and is the one that a server is given."""
    source, models = documents.source, _models(documents)
    stems = [stem for stem in models if _is_meant(source.part, stem, models[stem])]
    # Q4_K_M may be there beside UD-Q4_K_M.
    stems = [stem for stem in stems if _label(stem).lower() == str(source.part).lower()] or stems
    if len(stems) != 1:
        raise OperatorError(_choices(documents, stems or list(models), bool(stems)), code="model_not_found")
    parts = sorted(models[stems[0]], key=lambda match: match[0])
    expected = int(parts[0]["parts"] or 1)
    if [int(match["part"] or 1) for match in parts] != list(range(1, expected + 1)):
        raise documents.invalid(parts[0][0], f"is one of {expected} parts, and {len(parts)} are there")
    return [match[0] for match in parts]


def _models(documents: Documents) -> dict[str, list[re.Match[str]]]:
    """A publisher may have the same model both whole and in parts."""
    whole: dict[str, list[re.Match[str]]] = {}
    split: dict[str, list[re.Match[str]]] = {}
    for match in filter(None, map(FILE.fullmatch, documents.files)):
        if not COMPANION.search(match[0]):
            (split if match["part"] else whole).setdefault(match["stem"], []).append(match)
    return split | whole


def _is_meant(wanted: str | None, stem: str, files: list[re.Match[str]]) -> bool:
    if not wanted or wanted in (match[0] for match in files):
        return True
    return bool(re.search(rf"(^|[-./]){re.escape(wanted)}$", stem, re.IGNORECASE))


def _label(stem: str) -> str:
    found = QUANTISATION.search(stem)
    return found[0] if found else stem


def _choices(documents: Documents, stems: list[str], matched: bool) -> str:
    source = documents.source
    if not stems:
        return f"{source.name} has no GGUF model. Name a repository that has, or leave out the colon and what follows."
    if source.kind == "folder":
        return f"{source.name} names none or several of the GGUF models {', '.join(stems[:20])}. Name one's file."
    labels = list(map(_label, stems))
    labels = sorted(labels if len(set(labels)) == len(labels) else stems)
    problem = "has several quantisations" if matched else "is not there"
    return f"{source.name} {problem}. Write {source.name.partition(':')[0]}:NAME, with one of {', '.join(labels[:40])}."
