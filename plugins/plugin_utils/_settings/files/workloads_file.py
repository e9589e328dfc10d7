"""A test-workloads.yml, as a catalogue for the planner."""

from __future__ import annotations

from pathlib import Path

from ..._base.refusal import Refusal, closest
from ..._base.yaml_file import read_yaml
from ..workloads import Catalogue, WorkloadsFile


def load_catalogue(path: Path | None) -> Catalogue:
    if path is None:
        return Catalogue()
    document = read_yaml(path, "invalid_workload")
    if not isinstance(document, dict):
        raise Refusal("invalid_workload", f"{path} must be a map with the key workloads or test_configs.")
    sections = WorkloadsFile.model_fields
    # Such a file is often a group_vars file too, or keeps YAML anchors at its top. Only near misses are errors.
    ours = {key: value for key, value in document.items() if key in sections or closest(key, sections, cutoff=0.8)}
    if not ours:
        raise Refusal("invalid_workload", f"{path} has neither workloads nor test_configs at its top.")
    return Catalogue().extended(ours, f"{path}: ")
