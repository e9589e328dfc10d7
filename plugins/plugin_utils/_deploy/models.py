"""Finds each service's model metadata, asking the Hub at most once for each model and revision."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ...module_utils._base.downloads import environment
from ...module_utils._base.errors import OperatorError
from ...module_utils._model.describe import FORMAT_VERSION, describe
from ...module_utils._model.sources import is_folder, open_source
from .._base.refusal import Refusal
from .._base.run_cache import RunCache
from .._settings.variables import Install, ServiceChoice
from .bundle import Bundle, model_folder

Info = dict[str, Any]


def recorded_models(survey: dict[str, Any] | None) -> list[Info]:
    return list(((survey or {}).get("record") or {}).get("models", {}).values())


@dataclass(frozen=True)
class ModelFinder:
    install: Install
    survey: dict[str, Any] | None
    fleet_surveys: Callable[[], Iterable[dict[str, Any]]]
    cache: RunCache
    bundle: Bundle | None = None

    def find(self, choice: ServiceChoice) -> Info:
        name = choice.model
        if name is None:
            raise Refusal("invalid_setting", "No model is named. Set vllm_model to a Hub id or a folder on the host.")
        if is_folder(name):
            # With saved facts there is no host to ask, so the folder must be on the controller.
            return _model(self.survey["folders"][name] if self.survey else self._read(name, None))
        recorded = [info for info in recorded_models(self.survey) if info["name"] == name]
        revision = choice.model_revision or (recorded[0]["revision"] if recorded else self._fleet_revision(name))
        for info in recorded:
            if info["revision"] == revision and info["format_version"] == FORMAT_VERSION:
                return self._up_to_date(info)
        if self.bundle:
            return self._up_to_date(self.bundle.model(name, revision))
        return _model(self._from_hub(name, revision))

    def _from_hub(self, name: str, revision: str | None) -> dict[str, Any]:
        endpoint = environment(self.install.download_env).get("HF_ENDPOINT")
        answer: dict[str, Any] = self.cache.get(["model", endpoint, name, revision], lambda: self._read(name, revision))
        return answer

    def _up_to_date(self, stored: Info) -> Info:
        """The first release stored too little for some checks. Where the model cannot be read again, it must do."""
        if "config" in stored:
            return stored
        if self.bundle:
            folder = str(model_folder(self.bundle.root, stored))
            answer = self.cache.get(["bundled model", folder], lambda: self._read(folder, None))
        else:
            answer = self._from_hub(stored["name"], stored["revision"])
        kept = {key: stored[key] for key in ("name", "source", "revision", "files")}
        return answer["model"] | kept if "model" in answer else stored

    def _fleet_revision(self, name: str) -> str | None:
        def commonest() -> str | None:
            models = (info for survey in self.fleet_surveys() for info in recorded_models(survey))
            counts = Counter(info["revision"] for info in models if info["name"] == name)
            return max(sorted(counts), key=counts.__getitem__, default=None)

        revision: str | None = self.cache.get(["revision", name], commonest)
        return revision

    def _read(self, name: str, revision: str | None) -> dict[str, Any]:
        """A failure is an answer too, or each of a thousand hosts would wait for the same time-out."""
        try:
            # The hosts will not have this machine's own HF_TOKEN, so it must not hide that they lack access.
            env = environment({"HF_TOKEN": None, **self.install.download_env})
            source = open_source(name, revision, self.install.hf_token, env)
            return {"model": describe(source)}
        except OperatorError as error:
            return {"error": {"text": error.text, **error.details}}


def _model(answer: dict[str, Any]) -> Info:
    if "error" in answer:
        raise Refusal(answer["error"]["code"], answer["error"]["text"])
    model: Info = answer["model"]
    return model
