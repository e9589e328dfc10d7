"""A tuning run's trials as terminal text."""

from __future__ import annotations

import statistics

from ...module_utils._contracts.reports import TuningRun
from ...module_utils._contracts.tuning import Settings
from .output import columns

HEADINGS = ("SETTINGS", "LOADS", "TOKENS/S", "RATIO", "VERDICT")


def tuning_run_text(label: str, run: TuningRun) -> str:
    baseline = statistics.fmean(run["trials"][0]["scores"])
    rows = []
    for trial in run["trials"]:
        mean = statistics.fmean(trial["scores"] or [0])
        figures = [f"{mean:.1f}", f"{mean / baseline:.2f}"] if mean else ["-", "-"]
        rows.append([_settings(trial["settings"]), str(len(trial["scores"])), *figures, trial["verdict"]])
    kept = f"Kept: {_settings(run['settings'])}."
    return "\n".join([f"{label}, for {run['when']['goal']}:", columns(HEADINGS, rows, HEADINGS[1:4]), kept, ""])


def _settings(settings: Settings) -> str:
    return ", ".join(f"{name} {str(value).lower()}" for name, value in settings.items()) or "as planned"
