"""Lets an installed engine judge a service's settings on this host, before any service is touched."""

from __future__ import annotations

import json

from .._base.errors import OperatorError
from .._base.job import Progress
from .._base.system import OUTPUT_LINES
from .._contracts.install import Trial, TrialReport
from .._contracts.results import InstallResult
from .engine_python import TIMED_OUT, reports_in
from .kinds import python_of

# It reads and converts every weight once, on the cores that a serving engine leaves it.
LIMIT_SECONDS = 4 * 3600
# As Python reports SIGKILL, and as the program `timeout` passes it on.
KILLED = (-9, 137)


def run_trial(trial: Trial, progress: Progress) -> InstallResult:
    service = trial["service"]
    progress(f"trying the weight format of the service {service}")
    status, lines = python_of(trial["installed"]).run(trial["arguments"], LIMIT_SECONDS, trial["env"])
    report: TrialReport | None = next(map(json.loads, reports_in(lines, "trial")), None)
    if report is None:
        text = f"The weight format of the service {service} could not be tried: {_cause(status, lines)}."
        fix = "No service was touched. Mend that, or set vllm_weight_format to auto."
        raise OperatorError(f"{text} {fix}", output=lines[-OUTPUT_LINES:])
    if not report["passed"]:
        raise OperatorError(f"The service {service} is refused. {report['text']} No service was touched.")
    return {"changed": False, "notes": [f"Service {service}: {report['text']}"] if report["text"] else []}


def _cause(status: int, lines: list[str]) -> str:
    if status == TIMED_OUT:
        return f"the trial had not ended after {LIMIT_SECONDS // 3600} hours"
    if status in KILLED:
        return "the trial was killed, most likely for want of 3 GiB of free memory besides one layer and the embeddings"
    return (lines or [f"exit code {status}"])[-1][:300].rstrip(".")
