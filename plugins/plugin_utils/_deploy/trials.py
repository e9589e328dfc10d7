"""The trials that a host must pass before it gets a configuration."""

from __future__ import annotations

from ...module_utils._contracts.install import Trial
from ...module_utils._contracts.record import Record
from .._engines.registry import engine_of


def due_trials(record: Record, before: Record | None) -> list[Trial]:
    """A configuration is stored only once its trials have passed, so the deployed one's need not run again."""
    passed = _trials(before) if before else []
    return [trial for trial in _trials(record) if trial not in passed]


def _trials(record: Record) -> list[Trial]:
    trials = []
    for name, service in record["plan"]["services"].items():
        uses = record["uses"][name]
        if command := engine_of(service).trial(service, uses["model"]):
            trials.append(Trial(service=name, runtime=uses["runtime"], arguments=command))
    return trials
