"""Finds each service's model metadata, asking the Hub at most once for each model and revision."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ...module_utils._base.downloads import environment
from ...module_utils._base.errors import OperatorError
from ...module_utils._contracts.model import FORMAT_VERSION, AdapterInfo, ModelInfo
from ...module_utils._contracts.survey import AdapterAnswer, ModelAnswer, Survey
from ...module_utils._model.adapter import describe_adapter
from ...module_utils._model.describe import describe
from ...module_utils._model.sources import Report, Source, is_folder, open_source
from .._base.refusal import Refusal
from .._base.run_cache import RunCache
from .._bundle.bundle import Bundle, model_folder
from .._settings.variables import Install, ServiceChoice


@dataclass(frozen=True)
class ModelFinder:
    install: Install
    survey: Survey | None
    # Hub model -> the revision that the other hosts serve.
    fleet_revisions: Mapping[str, str]
    cache: RunCache
    bundle: Bundle | None = None
    report: Report = print

    def find(self, choice: ServiceChoice) -> ModelInfo:
        name = choice.model
        if name is None:
            raise Refusal("invalid_setting", "No model is named. Set vllm_model to a Hub id or a folder on the host.")
        if is_folder(name):
            # With saved facts there is no host to ask, so the folder must be on the controller.
            return _model(self.survey["folders"][name] if self.survey else self._read(name, None))
        record = self.survey["record"] if self.survey else None
        deployed = (*record["models"].values(), *record.get("drafts", {}).values()) if record else ()
        recorded = [info for info in deployed if info["name"] == name]
        revision = choice.model_revision or (recorded[0]["revision"] if recorded else self.fleet_revisions.get(name))
        for info in recorded:
            if info["revision"] == revision and info["format_version"] == FORMAT_VERSION:
                return self._up_to_date(info)
        if self.bundle:
            return self._up_to_date(self.bundle.model(name, revision))
        return _model(self._from_hub(name, revision))

    def find_adapter(self, choice: ServiceChoice) -> AdapterInfo:
        name, record = str(choice.model), self.survey["record"] if self.survey else None
        if is_folder(name):
            return _adapter(self.survey["adapter_folders"][name] if self.survey else self._read_adapter(name, None))
        deployed = record.get("adapters", {}).values() if record else ()
        recorded = {info["revision"]: info for own in deployed for info in own.values() if info["name"] == name}
        revision = choice.model_revision or next(iter(recorded), self.fleet_revisions.get(name))
        if revision in recorded:
            return recorded[revision]
        if self.bundle:
            return self.bundle.adapter(name, revision)
        key = ["adapter", environment(self.install.download_env).get("HF_ENDPOINT"), name, revision]
        return _adapter(self.cache.get(key, lambda: self._read_adapter(name, revision)))

    def _from_hub(self, name: str, revision: str | None) -> ModelAnswer:
        endpoint = environment(self.install.download_env).get("HF_ENDPOINT")
        return self.cache.get(["model", endpoint, name, revision], lambda: self._read(name, revision))

    def _up_to_date(self, stored: ModelInfo) -> ModelInfo:
        """Earlier releases stored too little for some checks. Where the model cannot be read again, it must do."""
        if "template_marks" in stored and "license" in stored:
            return stored
        if self.bundle:
            folder = str(model_folder(self.bundle.root, stored))
            answer = self.cache.get(["bundled model", folder], lambda: self._read(folder, None))
        else:
            answer = self._from_hub(stored["name"], stored["revision"])
        if "model" not in answer:
            return stored
        fresh = answer["model"]
        fresh["name"], fresh["source"], fresh["revision"] = stored["name"], stored["source"], stored["revision"]
        fresh["files"] = stored["files"]
        return fresh

    def _read(self, name: str, revision: str | None) -> ModelAnswer:
        """A failure is an answer too, or each of a thousand hosts would wait for the same time-out."""
        try:
            return {"model": describe(self._source(name, revision))}
        except OperatorError as error:
            return {"error": {"text": error.text, "code": error.details["code"]}}

    def _read_adapter(self, name: str, revision: str | None) -> AdapterAnswer:
        try:
            return {"adapter": describe_adapter(self._source(name, revision))}
        except OperatorError as error:
            return {"error": {"text": error.text, "code": error.details["code"]}}

    def _source(self, name: str, revision: str | None) -> Source:
        # The hosts will not have this machine's own HF_TOKEN, so it must not hide that they lack access.
        env = environment({"HF_TOKEN": None, **self.install.download_env})
        return open_source(name, revision, self.install.hf_token, env, self.report)


def _adapter(answer: AdapterAnswer) -> AdapterInfo:
    if "error" in answer:
        raise Refusal(answer["error"]["code"], answer["error"]["text"])
    return answer["adapter"]


def _model(answer: ModelAnswer) -> ModelInfo:
    if "error" in answer:
        raise Refusal(answer["error"]["code"], answer["error"]["text"])
    return answer["model"]
