"""The downloaded models that this host uses: which are sound, and which are its own to delete."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from .._base import paths
from .._base.errors import OperatorError
from .._base.job import Progress
from .._base.system import children, delete
from .._contracts.model import File, Stored
from .._contracts.record import Record
from .._install import damage, model_sharing
from .._install.model_files import PARTIAL, inside, is_intact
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
    found = {*downloads_in(paths.MODELS), *(model for record in _stored_records() for model in _downloads_of(record))}
    if models_dir:
        found.update(filter(model_sharing.is_claimed_here, downloads_in(models_dir)))
    return sorted(filter(os.path.lexists, found))


def earlier_downloads() -> dict[Path, list[File]]:
    """Those of which only an earlier release's record tells."""
    records = (record for record in _stored_records() if not record["lists_downloads"])
    return {folder: files for record in records for folder, files in _downloads_of(record).items() if folder.is_dir()}


def list_earlier_downloads() -> None:
    for model, files in earlier_downloads().items():
        with suppress(OSError):  # nor could it be deleted, then
            model_sharing.list_as_fetched(model, (file["path"] for file in files))


def prepare_download(model: Path, missing: Sequence[File]) -> None:
    """Lists the files that are about to be written, unless one would replace a file of the operator's."""
    if not (missing and paths.is_downloaded_model(model)):
        return
    list_earlier_downloads()
    fetched, names = model_sharing.fetched_files(model), [file["path"] for file in missing]
    for name in names:
        if name not in fetched and os.path.lexists(model / name):
            text = f"{model / name} differs from that revision's file, and the collection did not download it."
            raise OperatorError(f"{text} Move it away, or set vllm_models_dir to another folder.")
    model_sharing.list_as_fetched(model, names)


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
                notes += _delete_fetched(model)
        except OSError as error:
            notes.append(f"This host no longer uses {model}, but could not delete it: {error.strerror}.")
    return notes


def _delete_fetched(model: Path) -> list[str]:
    files = [inside(model, name) for name in model_sharing.fetched_files(model)]
    for path in files:
        for file in (path, path.with_name(path.name + PARTIAL)):
            file.unlink(missing_ok=True)
    delete(model / model_sharing.BOOKKEEPING)
    for folder in sorted(
        {folder for path in files for folder in path.parents if folder.is_relative_to(model)}, reverse=True
    ):
        with suppress(OSError):  # it holds other files
            folder.rmdir()
    return [f"{model} stays, with the files that the collection did not download."] * bool(files and model.exists())


def _stored_records() -> Iterator[Record]:
    for config in configs.unpruned():
        # A damaged record that no link names is about to be deleted, and must not stop that.
        with suppress(OperatorError):
            yield from filter(None, [configs.record_of(config)])


def _downloads_of(record: Record) -> dict[Path, list[File]]:
    from_the_hub = ((folder, model) for folder, model in models_in(record) if model["source"] == "hub")
    return {folder: model["files"] for folder, model in from_the_hub if paths.is_downloaded_model(folder)}
