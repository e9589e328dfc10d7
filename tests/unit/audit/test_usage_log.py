"""Teams' totals on disk: written by real processes as engines and the watchdog do, and read as status does."""

import importlib.util
import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

from ansible_collections.cpuserve.llm.plugins.action._helpers import helper_texts
from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._system.team_usage import (
    added_up,
    refusals_so_far,
    stored_usage,
)
from lab import ROOT
from support.local import running

ENGINE = """
import sys
from cpuserve_vllm.usage_log import record
for line in sys.stdin:
    team, count = line.split()
    for _ in range(int(count)):
        record(team, 'a "model"', 0.5, 7, 2)
    print("counted", flush=True)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "USAGE", tmp_path / "usage")
    monkeypatch.setattr(paths, "REFUSALS", tmp_path / "refusals.json")
    paths.USAGE.mkdir()
    return paths.USAGE


@contextmanager
def engine():
    """Yields a function that serves requests, and returns what the engine has logged. It ends by SIGKILL."""
    env = {"PYTHONPATH": ROOT / "packages/cpuserve-vllm/src", "CPUSERVE_USAGE_DIR": paths.USAGE}
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with running([sys.executable, "-B", "-c", ENGINE], env=env, text=True, **pipes) as process:

        def serve(team, count):
            print(team, count, file=process.stdin, flush=True)
            return list(iter(lambda: process.stdout.readline() or pytest.fail("it died"), "counted\n"))

        yield serve


def requests():
    return {row["team"]: row["requests"] for row in added_up(stored_usage())}


def test_a_killed_engine_loses_nothing_and_the_next_carries_on(folder):
    for _ in range(3):
        with engine() as serve:
            serve("app", 2)
    totals = {"requests": 6, "wait_seconds": 3, "prompt_tokens": 42, "answer_tokens": 12, "refusals": 0}
    assert list(stored_usage()) == [{"team": "app", "model": 'a "model"', **totals}]
    assert len(list(folder.glob("*.jsonl"))) == 1


def test_two_engines_at_once_both_count_and_their_logs_stay_small(folder):
    with engine() as old, engine() as new:
        for serve, team, count in ((old, "app", 3), (new, "app", 4), (old, "other", 1), (new, "app", 5100)):
            serve(team, count)
    with engine() as later:
        later("other", 1)
    assert requests() == {"app": 5107, "other": 2}
    assert [len(path.read_text().splitlines()) < 200 for path in folder.glob("*.jsonl")] == [True, True]


def test_a_line_that_was_cut_short_loses_only_its_own_request(folder):
    with engine() as serve:
        serve("app", 3)
    (folder / "0.jsonl").write_bytes((folder / "0.jsonl").read_bytes()[:-9] + bytes(40))
    assert requests() == {"app": 2}
    with engine() as serve:
        serve("app", 1)
    assert requests() == {"app": 3}


def test_what_cannot_be_written_is_logged_once_and_stored_later(folder):
    with engine() as serve:
        (folder / "0.new").symlink_to("/dev/full")
        (said,) = serve("app", 3)
        assert ("No space left" in said, requests()) == (True, {})
        (folder / "0.new").unlink()
        serve("other", 1)
    assert requests() == {"app": 3, "other": 1}


def test_a_newer_format_is_neither_overwritten_nor_misread(folder):
    (folder / "0.jsonl").write_text(newer := '{"format_version": 2}')
    with engine() as serve:
        serve("app", 1)
    assert ((folder / "0.jsonl").read_text(), (folder / "1.jsonl").exists()) == (newer, True)
    with pytest.raises(OperatorError, match="from a newer"):
        requests()


def test_the_watchdog_adds_up_the_refusals_of_a_gateways_workers(tmp_path, monkeypatch):
    texts = helper_texts("watchdog")
    (tmp_path / "watchdog.py").write_text(texts["script"])
    (tmp_path / "upgrade.py").write_text(texts["upgrade"])
    monkeypatch.syspath_prepend(tmp_path)
    spec = importlib.util.spec_from_file_location("watchdog", tmp_path / "watchdog.py")
    spec.loader.exec_module(watchdog := importlib.util.module_from_spec(spec))
    watchdog.REFUSALS = paths.REFUSALS

    def page(worker, count):
        return f'# worker {worker}\ncpuserve_team_refusals_total{{team="a b",model="",status="429"}} {count}\n\n'

    def total(live):
        return sum(row["refusals"] for row in refusals_so_far(live))

    for stored in (page(1, 2), page(1, 3), "", "Unknown command\n  help : list", page(2, 3), page(2, 3)):
        watchdog.store_refusals(stored)
    assert (total(page(2, 4)), total(page(3, 4)), total("")) == (7, 10, 6)
    assert json.loads(paths.REFUSALS.read_text())["format_version"] == 1
