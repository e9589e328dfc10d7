"""The release check, on a small project of its own; and that no test of this one stands outside it."""

import re
import subprocess

import pytest

from lab import ROOT, release_check

MAKEFILE = """\
good:
\t@echo good >> .build/ran; echo 'SKIPPED [2] a.py: CPUSERVE_TEST_DATA is not set'; echo '3 passed, 2 skipped in 1.5s'
flaky:
\techo flaky $(CASES) >> .build/ran; test -e .build/mended
waiting:
\ttimeout 60 sh -c 'until grep -q good .build/ran; do sleep 0.1; done'
slow:
\tsleep 0.5; echo slow >> .build/ran
editing:
\techo more >> source
"""


@pytest.fixture
def project(tmp_path):
    for name, text in {"Makefile": MAKEFILE, ".gitignore": ".build\n", "source": "one\n"}.items():
        (tmp_path / name).write_text(text)
    for command in ("init -q", "add -A", "-c user.name=a -c user.email=a@example.com commit -qm first"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True)
    return tmp_path


def check(project, *chosen):
    (project / ".build/ran").unlink(missing_ok=True)
    passed = release_check.check(project, [["flaky", "editing", "good"]], chosen)
    return passed, (project / ".build/ran").read_text().split() if (project / ".build/ran").exists() else []


def test_it_goes_on_after_a_failure_and_later_runs_only_what_has_not_passed(project, capsys, monkeypatch):
    monkeypatch.setenv("CASES", "some")
    assert check(project, "flaky", "good") == (False, ["flaky", "good"])
    printed = capsys.readouterr().out
    for line in (
        "| flaky | failed |",
        "| good | passed | 0 | 3 | 2 |",
        "| editing | not run |",
        "2 test(s) were skipped",
    ):
        assert line in printed
    (project / ".build/mended").touch()
    assert check(project, "flaky", "good") == (True, ["flaky"])
    assert check(project, "flaky", "good") == (True, [])


@pytest.mark.parametrize("file", ["source", "new file"])
def test_a_result_holds_only_for_the_files_that_it_tested(project, file):
    check(project, "good")
    (project / file).write_text("two\n")
    assert check(project, "good") == (True, ["good"])


def test_a_target_during_which_files_changed_has_not_passed(project):
    assert check(project, "editing", "good") == (False, [])


def test_lists_run_side_by_side(project):
    assert release_check.check(project, [["waiting"], ["good"]], ["waiting", "good"])


def test_a_target_that_needs_the_machine_alone_waits_for_the_lists(project):
    assert release_check.check(project, [["slow"]], ["slow", "good"], alone=["good"])
    assert (project / ".build/ran").read_text().split() == ["slow", "good"]


def test_every_scenario_and_folder_of_tests_is_in_the_release_check():
    makefile = (ROOT / "Makefile").read_text()
    parts = subprocess.check_output(
        ["make", "-s", "--no-print-directory", "release-parts"], cwd=ROOT, text=True
    ).split()
    real = re.findall(r'"(?!standin)([a-z-]+)": Case\(', (ROOT / "tests/life_cycle/test_life_cycle.py").read_text())
    life_cycles = {part for part in parts if part.startswith("test-life-cycle-")}
    assert life_cycles == {f"test-life-cycle-{name}" for name in real}
    recipes = "".join(re.search(rf"(?m)^{part}:.*\n(\t.*\n)*", makefile)[0] for part in set(parts) - life_cycles)
    assert set(re.findall(r"(?m)^(test-[a-z-]+):", makefile)) <= set(parts)
    scenarios = {path.parent.name for path in ROOT.glob("extensions/molecule/*/molecule.yml")}
    assert set(re.findall(r"molecule test -s (\w+)", recipes)) == scenarios
    folders = {path.parent.name for path in ROOT.glob("tests/*/test_*.py")}
    assert set(re.findall(r"pytest .*tests/(\w+)", recipes)) == folders
