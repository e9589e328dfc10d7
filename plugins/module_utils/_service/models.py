"""The downloaded models that this host uses: which are sound, and which are its own to delete."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .._base import paths
from .._base.errors import OperatorError
from .._base.job import Progress
from .._base.system import children, delete
from .._contracts.model import File, Stored
from .._contracts.record import Record
from .._install import damage, model_sharing
from .._install.model_files import is_intact
from . import configs


def models_in(record: Record) -> list[tuple[Path, Stored]]:
    """Each service's model, draft model and adapters, with their folders."""
    uses = record["uses"]
    return [
        *((Path(uses[name]["model"]), model) for name, model in record["models"].items()),
        *((Path(uses[name]["draft"]), draft) for name, draft in record.get("drafts", {}).items()),
        *(
            (Path(uses[name]["adapters"][served]), adapter)
            for name, adapters in record.get("adapters", {}).items()
            for served, adapter in adapters.items()
        ),
    ]


def claim_downloads(record: Record) -> None:
    for model in _downloads_of(record):
        model_sharing.claim(model)


def verify_downloads(progress: Progress) -> list[str]:
    """Marks the files in use that fail their checksums. Returns notes on what could not be checked."""
    record, notes = configs.record_of(configs.linked(configs.CURRENT)), []
    files: dict[Path, File] = {}
    for folder, model in models_in(record) if record else ():
        if model["source"] == "hub":
            files |= {folder / file["path"]: file for file in model["files"]}
        else:
            notes.append(f"{model['name']} is a folder of yours, which has no checksums to be held to.")
    for number, (path, file) in enumerate(files.items(), 1):
        progress(f"reading file {number} of {len(files)}")
        if not is_intact(path, file):
            damage.mark([path])
    return notes


def downloads_in(models_dir: Path) -> list[Path]:
    """What an operator put beside them has no revision in its name."""
    readable = os.access(models_dir, os.R_OK | os.X_OK)
    return [path for path in children(models_dir) if paths.is_downloaded_model(path)] if readable else []


def own_downloads(models_dir: Path | None = None) -> list[Path]:
    """Those in the default folder, and those anywhere that a stored record uses.

    In ``models_dir``, claims also tell of records that an earlier removal has deleted.
    """
    found = set(downloads_in(paths.MODELS))
    for config in children(paths.CONFIGS):
        # A damaged record that no link names is about to be deleted, and must not stop that.
        with suppress(OperatorError):
            record = configs.record_of(config.name)
            found.update(_downloads_of(record) if record else [])
    if models_dir:
        found.update(filter(model_sharing.is_claimed_here, downloads_in(models_dir)))
    return sorted(filter(os.path.lexists, found))


def is_among(model: Path, others: Iterable[Path]) -> bool:
    """A link or a bind mount gives one folder two paths, as when models were moved to a larger disk."""
    return any(
        model == other or (os.path.exists(model) and os.path.exists(other) and model.samefile(other))
        for other in others
    )


def discard(models: Iterable[Path]) -> list[str]:
    """Deletes each unless another host uses it. Returns notes: a read-only folder must not fail a deployment."""
    notes = []
    for model in models:
        try:
            # In this order, the later of two hosts that leave at once finds no claim left.
            model_sharing.give_up_claim(model)
            if not model_sharing.is_claimed_elsewhere(model):
                delete(model)
        except OSError as error:
            notes.append(f"This host no longer uses {model}, but could not delete it: {error.strerror}.")
    return notes


def _downloads_of(record: Record) -> list[Path]:
    folders = (folder for folder, model in models_in(record) if model["source"] == "hub")
    return list(filter(paths.is_downloaded_model, folders))
