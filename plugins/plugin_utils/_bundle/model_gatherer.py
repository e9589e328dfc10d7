"""Adds to a bundle the Hub's models and adapters that the services name."""

from __future__ import annotations

from pathlib import Path

from ...module_utils._base.downloads import environment
from ...module_utils._base.system import delete
from ...module_utils._contracts.install import (
    BundledAdapter,
    BundledModel,
)
from ...module_utils._contracts.model import Stored
from ...module_utils._install.model_files import download_model
from ...module_utils._model.adapter import describe_adapter
from ...module_utils._model.describe import describe
from ...module_utils._model.sources import Hub, is_folder
from .._settings.variables import ServiceChoice
from .bundle import damaged_files, model_folder, write_manifest
from .gatherer import Gatherer


class ModelGatherer(Gatherer):
    def is_due(self) -> bool:
        return bool(self._lacking_models() or self._lacking_adapters())

    def gather(self) -> None:
        manifest = self.manifest
        for entry in self._lacking_models():
            self._download(entry["model"])
            manifest["models"] = [entry, *(other for other in manifest["models"] if other != entry)]
            write_manifest(self.root, manifest)
        for adapter in self._lacking_adapters():
            self._download(adapter["model"])
            manifest["adapters"] = [adapter, *(other for other in manifest.get("adapters", []) if other != adapter)]
            write_manifest(self.root, manifest)

    def _lacking_models(self) -> list[BundledModel]:
        named = (one for choice in self.variables.choices.values() for one in (choice, choice.draft) if one)
        entries = (self._model_entry(choice) for choice in named if choice.model and not is_folder(choice.model))
        held = self.manifest["models"]
        return [entry for entry in entries if entry not in held or self._damaged_files(entry["model"])]

    def _model_entry(self, choice: ServiceChoice) -> BundledModel:
        """As on a host, an unset revision means the one that is there already."""
        for entry in self.manifest["models"]:
            if entry["model"]["name"] == choice.model and choice.model_revision in (None, entry["model"]["revision"]):
                return entry
        key = ["bundled model", choice.model, choice.model_revision]
        model = self.cache.get(key, lambda: describe(self._hub(str(choice.model), choice.model_revision)))
        return {"asked_as": choice.model_revision, "model": model}

    def _lacking_adapters(self) -> list[BundledAdapter]:
        held = self.manifest.get("adapters", [])
        named = (one for choice in self.variables.choices.values() for one in choice.adapter_choices.values())
        entries = (
            self._adapter_entry(held, str(one.model), one.model_revision)
            for one in named
            if not is_folder(str(one.model))
        )
        return [entry for entry in entries if entry not in held or self._damaged_files(entry["model"])]

    def _adapter_entry(self, held: list[BundledAdapter], name: str, revision: str | None) -> BundledAdapter:
        for entry in held:
            if entry["model"]["name"] == name and revision in (None, entry["model"]["revision"]):
                return entry
        adapter = self.cache.get(
            ["bundled adapter", name, revision], lambda: describe_adapter(self._hub(name, revision))
        )
        return {"asked_as": revision, "model": adapter}

    def _damaged_files(self, model: Stored) -> list[Path]:
        return damaged_files(self.cache, model_folder(self.root, model), model["files"])

    def _hub(self, name: str, revision: str | None) -> Hub:
        install = self.variables.install
        return Hub(name, revision, install.hf_token, environment(install.download_env), self.progress)

    def _download(self, model: Stored) -> None:
        for path in self._damaged_files(model):
            delete(path)
        download_model(
            self._hub(model["name"], model["revision"]), model_folder(self.root, model), model["files"], self.progress
        )
