"""Does what docs/tutorial.md says, with real vLLM in a container. With RECORD=1, it rewrites the page's output."""

import os

import pytest

from lab import ROOT
from lab.benches import BENCHES
from support.operator import Operator
from support.tutorial import File, printed_for, rewritten, steps
from support.tutorial_bench import readers_terminal

PAGE = ROOT / "docs/tutorial.md"
RECORDING = os.environ.get("RECORD") == "1"
# When recording, a printed line replaces a line of the page that is at least this much like it.
LIKENESS = 0.7 if RECORDING else 1.0
GIB = 1 << 30


@pytest.fixture
def bench():
    with BENCHES["tutorial"].running():
        yield BENCHES["tutorial"]


@pytest.fixture
def terminal(bench, tmp_path):
    return readers_terminal(bench, tmp_path)


def test_each_command_works_and_prints_what_the_page_shows(bench, terminal, tmp_path):
    page, ops, transcript = PAGE.read_text(), Operator(bench), bench.folder / "transcript.txt"
    printed, caches = {}, []
    for step in steps(page):
        if isinstance(step, File):
            (tmp_path / step.name).write_text(step.text)
            continue
        print(f"$ {step.text}", flush=True)
        done = terminal.run(step.text)
        with transcript.open("a") as file:
            file.write(f"$ {step.text}\n{done.stdout}\n")
        assert done.returncode == 0, done.stdout[-6000:]
        printed |= printed_for(step.shown, done.stdout, LIKENESS)
        if step.text.endswith((".deploy", ".rollback")):
            caches.append(ops.instances(bench.name)[0]["kv_cache_bytes"])
    if RECORDING:
        PAGE.write_text(rewritten(page, printed))

    missing = {number + 1: page.split("\n")[number] for number, line in printed.items() if line is None}
    assert not missing, f"These lines of the page were not printed. {transcript} has all that was."
    # The comparison of output passes over numbers, so the change and its rollback are checked on the host.
    assert caches == [GIB, GIB, 2 * GIB, GIB]
    assert ops.host(bench.name).run("ls /etc/systemd/system/cpuserve-*").stdout == ""
