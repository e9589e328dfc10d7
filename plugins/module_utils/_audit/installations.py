"""What a host's services run: each installation with its models, and how these differ from the record."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import cast

from .._base import paths
from .._base.errors import OperatorError
from .._base.system import attempt, children, read_record, read_text
from .._contracts.install import CONTENTS_FORMAT_VERSION, Contents
from .._contracts.model import Stored
from .._contracts.record import Record, Uses
from .._contracts.reports import AuditedFolder, AuditedInstallation, AuditedModel
from .._install.contents.comparison import differences, inferred
from .._install.contents.listing import CONTENTS, Tree, digest_of
from .._install.image import ROOT
from .._install.kinds import runtime_of
from .._install.model_files import is_intact
from .._install.runtime import CHECKSUM, Runtime
from .._model.documents import Documents
from .._model.selection import SUPPORT_FILE
from .._model.sources import Folder
from .._service.models import models_in
from .system import read_system

# What no package accounts for: an archive's programs and libraries, and our code for an engine that lacks our package.
LOOSE_FILE = re.compile(r"program/(bin|lib)/[^/]+|(packages|plugin)/[^/]+\.py|container\.py")


class Inspection:
    """Reads each folder and each model once, however many services share it."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._folders: dict[str, AuditedFolder] = {}
        self._models: dict[tuple[Path, str], AuditedModel] = {}
        self.notes: list[str] = []

    def installations(self) -> Iterator[AuditedInstallation]:
        groups: dict[tuple[str, str], list[str]] = {}
        for name, uses in self._record["uses"].items():
            groups.setdefault((uses["runtime"], uses["overlay"]), []).append(name)
        for folders, names in groups.items():
            uses, services = self._record["uses"][names[0]], self._record["plan"]["services"]
            replicas = [instance["name"] for name in names for instance in services[name]["instances"]]
            yield {
                "engine": services[names[0]]["engine"],
                "version": uses["version"],
                "kind": uses["kind"],
                "image": uses.get("image"),
                "services": names,
                "folders": [self._folder(uses, name) for name in dict.fromkeys(folders)],
                "patches": sorted({patch for replica in replicas for patch in _patches(replica)}),
                "models": list(self._models_of(names)),
            }

    def _folder(self, uses: Uses, name: str) -> AuditedFolder:
        if name not in self._folders:
            runtime = runtime_of(uses) if name == uses["runtime"] else None
            self._folders[name] = self._read_folder(paths.RUNTIMES / name, runtime)
        return self._folders[name]

    def _read_folder(self, folder: Path, runtime: Runtime | None) -> AuditedFolder:
        with runtime.mounted() if runtime else nullcontext(dict[str, Path]()) as mounted:
            tree = Tree(folder, mounted)
            found = tree.contents(runtime.image_id() if runtime else None)
            system = read_system(mounted[ROOT]) if mounted else None
            recorded = cast("Contents | None", read_record(folder / CONTENTS, CONTENTS_FORMAT_VERSION))
            marker = folder / paths.COMPLETE
            changes = [] if marker.exists() else [("", "It is missing or incomplete. Run deploy.")]
            if marker.exists():
                changes += differences(recorded or inferred(tree, found, marker.stat().st_mtime), found)
        if not recorded:
            self.notes.append(
                f"{folder} has no list of what was installed, as after an earlier release. It is checked by its "
                "packages' own hashes and its files' times, which cannot show a package that was removed."
            )
        if re.search(r"(?im)^include-system-site-packages *= *true", read_text(folder / "venv/pyvenv.cfg") or ""):
            self.notes.append(f"{folder}/venv also imports its base Python's packages, which are not listed with it.")
        files = {name: digest for own in found["files"].values() for name, digest in own.items()}
        links = (folder / name for name in ("venv", "program", "venv/bin/python"))
        release = re.match(r"([0-9a-f]{64}) (.+)", read_text(folder / CHECKSUM) or "")
        return {
            "path": str(folder),
            "links": {str(link.relative_to(folder)): os.path.realpath(link) for link in links if link.is_symlink()},
            "release": {release[2]: release[1]} if release else {},
            "image_id": found["image_id"],
            "image_is_replaced": bool(recorded and recorded["image_id"] != found["image_id"]),
            "system": system,
            "packages": found["packages"],
            "files": {name: files[name] for name in sorted(found["files"].get("", ())) if LOOSE_FILE.fullmatch(name)},
            "differences": [{"package": package, "text": text} for package, text in changes],
        }

    def _models_of(self, services: list[str]) -> Iterator[AuditedModel]:
        folders = {
            Path(folder)
            for uses in (self._record["uses"][name] for name in services)
            for folder in filter(None, [uses["model"], uses.get("draft"), *uses.get("adapters", {}).values()])
        }
        stored = {(folder, model["name"]): model for folder, model in models_in(self._record) if folder in folders}
        for key, model in stored.items():
            if key not in self._models:
                self._models[key] = self._read_model(key[0], model)
            yield self._models[key]

    def _read_model(self, folder: Path, model: Stored) -> AuditedModel:
        files, changes, license = {}, [], model.get("license")
        for file in model["files"]:
            path = folder / file["path"]
            if not path.is_file():
                changes.append(f"{path} was removed.")
                continue
            # A folder of the Hub's cache holds links.
            files[file["path"]] = digest = digest_of(path.resolve())
            if not (digest == file["sha256"] if file.get("sha256") else is_intact(path, file)):
                changes.append(f"{path} was changed.")
        # An engine would read one, such as a chat template, that lay beside a model's configuration.
        if "config.json" in files:
            added = (path for path in children(folder) if SUPPORT_FILE.fullmatch(path.name) and path.name not in files)
            for path in filter(Path.is_file, added):
                files[path.name] = digest_of(path.resolve())
                changes.append(f"{path} was added.")
        with suppress(OperatorError):  # its folder is gone
            license = license or Documents(Folder(str(folder))).license()
        if not license:
            again = " The next deploy looks it up." * ("license" not in model and model["source"] == "hub")
            self.notes.append(f"No licence is known for {model['name']}.{again}")
        if model["source"] == "folder":
            self.notes.append(f"{model['name']} is a folder of yours, so only its files' sizes are in the record.")
        return {
            "name": model["name"],
            "source": model["source"],
            "revision": model["revision"],
            "license": license,
            "files": files,
            "differences": changes,
        }


def _patches(replica: str) -> list[str]:
    env = read_text(paths.instance_files(replica)[f"{replica}.env"]) or ""
    return re.findall(r"\w+", "".join(re.findall(r"^CPUSERVE_PATCHES=(.*)", env, re.MULTILINE)))


def other_images(record: Record) -> Iterator[str]:
    """A container keeps the image that it started from, whatever the image's name has been given to since."""
    for name, service in record["plan"]["services"].items():
        wanted = runtime_of(record["uses"][name]).image_id()
        for instance in service["instances"] if wanted else ():
            container = paths.engine_unit(instance["name"]).removesuffix(".service")
            status, output = attempt(["podman", "container", "inspect", "--format={{.Image}}", container])
            if not status and output.split()[-1] != wanted:
                yield f"{instance['name']} runs the image {output.split()[-1]}, and not {wanted}."
