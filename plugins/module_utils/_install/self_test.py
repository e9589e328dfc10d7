"""Runs the plugin's self-test on a new installation, and names the cause when it fails."""

from __future__ import annotations

import json
import pwd
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._base import paths
from .._base.diagnosis import diagnose
from .._base.errors import OperatorError
from .._base.system import OUTPUT_LINES, SEARCH_PATH, attempt, make_folder
from .._contracts.install import EngineBuild, SelfTestReport
from .._contracts.interface import LogPatterns

# It takes under a minute on a free core, and may have to share one with a busy engine.
LIMIT_SECONDS = 1800
REPORT_PREFIX = "self-test "
# The exit statuses of the program `timeout`.
TIMED_OUT, NOT_EXECUTABLE, NOT_FOUND = 124, 126, 127


def self_test_as_service_user(venv: Path, env: Mapping[str, str], build: EngineBuild, wanted_version: str) -> str:
    user = pwd.getpwnam(paths.USER)
    # Where the engines compile, so that a file system which forbids that is found out now.
    make_folder(paths.CACHES)
    with tempfile.TemporaryDirectory(dir=paths.CACHES, prefix="self-test-") as home:
        shutil.chown(home, user.pw_uid, user.pw_gid)
        return self_test(venv, env, build, wanted_version, home, user=user.pw_uid, group=user.pw_gid, extra_groups=[])


def self_test(
    venv: Path, env: Mapping[str, str], build: EngineBuild, wanted_version: str, home: str, **identity: Any
) -> str:
    """Returns the version that is installed."""
    status, output = attempt(
        ["timeout", "--kill-after=10", str(LIMIT_SECONDS), venv / "bin/python", "-m", build["self_test_module"]],
        {**env, "PATH": f"{venv}/bin:{SEARCH_PATH}", "HOME": home, "TMPDIR": home},
        cwd=home,
        **identity,
    )
    lines, engine = output.splitlines(), build["name"]
    reports = (json.loads(line.removeprefix(REPORT_PREFIX)) for line in lines if line.startswith(REPORT_PREFIX))
    report: SelfTestReport | None = next(reports, None)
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
    return report["version"]


def _cause(status: int, lines: list[str], logs: LogPatterns) -> str:
    if status == TIMED_OUT:
        return f"it gave no answer in {LIMIT_SECONDS // 60} minutes"
    if status in (NOT_EXECUTABLE, NOT_FOUND):
        return " ".join(lines)
    # It is one process, so the error that ended it is the last. An engine may log harmless ones before it.
    return diagnose([f"exit code {status}", *reversed(lines)], logs)[1]
