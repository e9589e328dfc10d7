"""The test bench: systemd containers, a package mirror, and vLLM builds to put on them."""

import fcntl
import os
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / ".build"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DATA = Path(os.environ["CPUSERVE_TEST_DATA"]) if os.environ.get("CPUSERVE_TEST_DATA") else None


@contextmanager
def locked(name):
    """For what targets share when they run side by side."""
    with (BUILD / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
