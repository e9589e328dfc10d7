"""Lists the packages and files of a runtime or an overlay. It only reads them, and runs nothing of theirs."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path

from ..._base import paths
from ..._base.downloads import without_credentials
from ..._base.system import read_text
from ..._contracts.install import CONTENTS_FORMAT_VERSION, Contents, Package
from ..model_files import checksum

# In a runtime's or an overlay's folder.
CONTENTS = "contents.json"
# The folders that Python imports from. Earlier releases kept our own code in "plugin".
METADATA = re.compile(r"((?:packages|plugin|.*/(?:site|dist)-packages)/[^/]+\.(?:dist|egg)-info)(/METADATA|/PKG-INFO)?")
LONGEST_LICENSE = 200


class Tree:
    """Files by their paths in the folder. ``mounted`` maps a further path to where its files can be read now."""

    def __init__(self, folder: Path, mounted: Mapping[str, Path]) -> None:
        # The operator's own installation is a link at the top. No other link is followed.
        tops = {path.name: path for path in folder.glob("*") if path.name not in (CONTENTS, paths.COMPLETE)}
        tops = {name: path.resolve() if path.is_dir() else path for name, path in tops.items()}
        self.files = dict(pair for name, path in {**tops, **mounted}.items() for pair in _files_in(name, path))
        # By the path of each one's metadata.
        self.packages = {
            found[1]: PathDistribution(path.parent if found[2] else path)
            for name, path in self.files.items()
            if (found := METADATA.fullmatch(name))
        }

    def claims(self, package: str) -> dict[str, str]:
        """The files in that package's RECORD -> the hash that it gives, which may be empty."""
        # Distribution.files leaves out those that have been deleted.
        record = self.files.get(f"{package}/RECORD")
        lines = (read_text(record) or "").splitlines() if record else []
        with suppress(csv.Error):
            return {os.path.normpath(f"{package}/../{row[0]}"): row[1] for row in csv.reader(lines) if row[1:]}
        return {}

    def contents(self, image_id: str | None) -> Contents:
        owners = {name: package for package in sorted(self.packages) for name in self.claims(package)}
        files: dict[str, dict[str, str]] = {}
        for name, path in self.files.items():
            files.setdefault(owners.get(name, ""), {})[name] = digest_of(path)
        return {
            "format_version": CONTENTS_FORMAT_VERSION,
            "packages": {place: _package(place, self.packages[place]) for place in sorted(self.packages)},
            "files": files,
            "image_id": image_id,
        }


def digest_of(path: Path) -> str:
    """A file's SHA-256, or where a link leads."""
    try:
        if path.is_symlink():
            return f"-> {_printable(os.readlink(path))}"
        digest = checksum(path)
        # An engine in a container may count cached files as used memory. Pages that a process has mapped stay.
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    except OSError as error:
        return f"unreadable: {error.strerror}"
    return digest


def _files_in(name: str, path: Path) -> Iterator[tuple[str, Path]]:
    try:
        if path.is_symlink() or path.is_file():
            yield _printable(name), path
        # Python writes its bytecode whenever it may.
        elif path.is_dir() and path.name != "__pycache__":
            for child in sorted(path.iterdir()):
                yield from _files_in(f"{name}/{child.name}", child)
    except PermissionError:  # as for root on NFS. It is listed as unreadable
        yield _printable(name), path


def _printable(text: str) -> str:
    """A file's name may hold a terminal's control codes, or bytes that JSON cannot."""
    return text if text.isprintable() else ascii(text)[1:-1]


def _package(place: str, distribution: PathDistribution) -> Package:
    """Its direct_url.json is not read, since the URL that it came from may hold a password."""
    fields: dict[str, list[str]] = {}
    with suppress(OSError, TypeError, ValueError):  # the name of its folder must do
        metadata = distribution.metadata
        keys = ("Name", "Version", "License-Expression", "License", "Classifier")
        fields = {key: [without_credentials(str(text)) for text in metadata.get_all(key) or ()] for key in keys}
    name, _, version = Path(place).stem.partition("-")
    classified = [text.rpartition(" :: ")[2] for text in fields.get("Classifier", ()) if text.startswith("License ::")]
    # The field License may hold the licence's whole text.
    stated = [*fields.get("License-Expression", ()), *fields.get("License", ()), ", ".join(classified)]
    short = (text for text in stated if text.isprintable() and 0 < len(text) <= LONGEST_LICENSE and text != "UNKNOWN")
    return {
        "name": _printable((fields.get("Name") or [name])[0]),
        "version": _printable((fields.get("Version") or [version])[0]),
        "license": next(short, None),
    }
