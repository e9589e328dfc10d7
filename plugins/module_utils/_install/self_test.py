"""Runs the plugin's self-test on a new installation, and names the cause when it fails."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._base import paths
from .._base.diagnosis import diagnose
from .._base.errors import OperatorError
from .._base.system import OUTPUT_LINES
from .._contracts.install import EngineBuild, SelfTestReport
from .._contracts.interface import LogPatterns
from .engine_python import NOT_EXECUTABLE, NOT_FOUND, TIMED_OUT, Ending, reports_in, run_as_service_user

# It takes under a minute on a free core, and may have to share one with a busy engine.
LIMIT_SECONDS = 1800
Runner = Callable[[Path, Mapping[str, str], Sequence[str], int], Ending]


class Passed(NamedTuple):
    version: str
    notes: list[str]


def self_test(
    venv: Path, env: Mapping[str, str], build: EngineBuild, wanted_version: str, run: Runner = run_as_service_user
) -> Passed:
    status, lines = run(venv, env, ["-m", build["self_test_module"]], LIMIT_SECONDS)
    report: SelfTestReport | None = next(map(json.loads, reports_in(lines, "self-test")), None)
    engine = build["name"]
    if report and not report["cpu"]:
        raise OperatorError(f"{engine} {report['version']} is not a CPU build. Use vllm_install_source: release.")
    if report and report["version"].partition("+")[0] != wanted_version:
        text = f"The installed {engine} is {report['version']}, but vllm_version is {wanted_version}. Make them agree."
        raise OperatorError(text)
    if status or not report:
        raise OperatorError(
            f"{engine} {wanted_version} is installed, but failed a test request as the user {paths.USER}: "
            f"{_cause(status, lines, build['logs'])}. No service was touched.",
            output=lines[-OUTPUT_LINES:],
        )
    return Passed(report["version"], list(reports_in(lines, "self-test-note")))


def _cause(status: int, lines: list[str], logs: LogPatterns) -> str:
    if status == TIMED_OUT:
        return f"it gave no answer in {LIMIT_SECONDS // 60} minutes"
    if status in (NOT_EXECUTABLE, NOT_FOUND):
        return " ".join(lines)
    # It is one process, so the error that ended it is the last. An engine may log harmless ones before it.
    return diagnose([f"exit code {status}", *reversed(lines)], logs)[1]
