"""The YAML file that tune writes and deploy reads."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

import yaml

from ..._base.refusal import Refusal
from ..._base.validation import validated
from ..._base.yaml_file import read_yaml
from ..tuning import FORMAT_VERSION, Result, TuningFile

HEADER = "---\n# Written by cpuserve.llm.tune. gain is the measured speed, with the planner's own choice as 1.\n"


def tuning_path(named: Path | None, report_folder: str) -> Path:
    """Where tune will write."""
    path = named or Path(report_folder).expanduser().absolute() / "tuning.yml"
    if not os.access(next(place for place in (path, *path.parents) if place.exists()), os.W_OK):
        raise Refusal("invalid_tuning", f"{path} cannot be written. Set vllm_tuning_file to another place.")
    return path


def load_tuning(path: Path) -> TuningFile:
    """A missing file is an empty one: the inventory may name it before the first tune."""
    if not path.exists():
        return TuningFile(format_version=FORMAT_VERSION)
    document = read_yaml(path, "invalid_tuning")
    version = document.get("format_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise Refusal(
            "invalid_tuning", f"{path} has format {version}, from a newer cpuserve.llm. Upgrade the collection."
        )
    return validated(TuningFile, document, f"{path}: ", "invalid_tuning")


def tuning_text(before: TuningFile, fresh: Iterable[Result]) -> str:
    """Results for other conditions stay."""
    results = {result.when: result for result in (*before.results, *fresh)}
    file = TuningFile(format_version=FORMAT_VERSION, results=list(results.values()))
    return HEADER + yaml.safe_dump(file.model_dump(mode="json", exclude_none=True), sort_keys=False, allow_unicode=True)
