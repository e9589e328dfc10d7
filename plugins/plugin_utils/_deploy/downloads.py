"""Where each model lives on a host, and which of its files are still to come."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ...module_utils._base import paths
from ...module_utils._contracts.deployment import Download
from ...module_utils._contracts.model import ModelName, Stored
from ...module_utils._contracts.survey import Survey
from ...module_utils._install.model_files import PARTIAL


def folder_on_host(model: ModelName, models_dir: str) -> str:
    folder = paths.model_folder(model)
    return str(folder if model["source"] == "folder" else Path(models_dir, folder.name))


def due_downloads(survey: Survey, models: Iterable[tuple[str, Stored]]) -> list[Download]:
    """``models`` come with their folders. Each is fetched once, though several services may share it."""
    by_folder = {folder: model for folder, model in models if model["source"] == "hub"}
    downloads = (
        Download(
            model={"name": model["name"], "source": model["source"], "revision": model["revision"]},
            folder=folder,
            files=model["files"],
            bundled_in=None,
        )
        for folder, model in by_folder.items()
    )
    return [download for download in downloads if missing_bytes(survey, download)]


def missing_bytes(survey: Survey, download: Download) -> int:
    have = survey["models"].get(download["folder"], {})
    wanted = [file for file in download["files"] if have.get(file["path"]) != file["size"]]
    # A file that is whole, but not yet checked, still counts as one byte to fetch.
    return sum(max(1, file["size"] - have.get(file["path"] + PARTIAL, 0)) for file in wanted)
