"""The last release, taken out of git, and a package index that can hold its stand-in engine or the working tree's."""

import os
import subprocess
import sys

from lab import BUILD, ROOT, locked, wheels
from lab.release import succeed

COMMIT = "96255056021883e959c0d8f82902cd949faf00db"
# Every release has a folder of samples, named by its commit, since two may share a version.
SAMPLES = ROOT / "tests/released" / COMMIT[:7]
COLLECTIONS = BUILD / "released" / COMMIT
TREE = COLLECTIONS / "ansible_collections/cpuserve/llm"
INDEX = wheels.MIRROR / "upgrade-index"
# Laid over ours, so that nothing of the working tree can be imported.
ENVIRONMENT = {"ANSIBLE_COLLECTIONS_PATH": str(COLLECTIONS), "PYTHONPATH": f"{TREE / 'tests'}:{COLLECTIONS}"}


@locked("released")
def unpack():
    if TREE.exists():
        return
    archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], capture_output=True)
    if archive.returncode:
        sys.exit(
            f"The last release is the commit {COMMIT[:7]}, which git cannot find here. In a shallow clone, run "
            f"`git fetch --unshallow`; in CI, check out with `fetch-depth: 0`.\n{archive.stderr.decode()}"
        )
    draft = TREE.with_name("draft")
    draft.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", draft], input=archive.stdout, check=True)
    draft.rename(TREE)


def offer_released_engine():
    """Each release's installer tests the engine in its own way, and so needs the stand-in that was written for it."""
    unpack()
    script = "from lab import wheels; wheels.uv_wheel(); wheels.standin_wheel()"
    succeed(sys.executable, "-c", script, env=os.environ | ENVIRONMENT)
    _point_index_at(TREE / ".build/mirror/simple")


def offer_current_engine():
    _point_index_at(wheels.MIRROR / "simple")


def _point_index_at(folder):
    INDEX.parent.mkdir(parents=True, exist_ok=True)
    INDEX.unlink(missing_ok=True)
    INDEX.symlink_to(folder)
