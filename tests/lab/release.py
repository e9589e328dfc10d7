"""The collection as users get it, and the versions of ansible-core that it supports."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from lab import BUILD, ROOT

# A series of ansible-core -> a Python that it runs on.
SERIES = {"2.16": "3.10", "2.18": "3.11", "2.22": "3.13"}
OLDEST_HOST_PYTHON = "3.9"


def run(*command, **options):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(list(map(str, command)), text=True, **streams, **options)


def succeed(*command, **options):
    done = run(*command, **options)
    if done.returncode:
        raise RuntimeError(done.stdout[-5000:])
    return done.stdout


def deprecations(output):
    """ansible-core 2.16 warns of its own task that validates any role's arguments, which is no fault of ours."""
    warnings = re.findall(r"\[DEPRECATION WARNING\]: (.*)", output)
    return [text for text in warnings if not text.startswith("Using a mapping for `action`")]


def tarball():
    succeed("ansible-galaxy", "collection", "build", "--force", "--output-path", BUILD / "release", ROOT)
    return max((BUILD / "release").glob("cpuserve-llm-*.tar.gz"), key=lambda path: path.stat().st_mtime)


def python(version):
    """One on the path or among pyenv's, else one that uv fetches."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    if found[0]:
        return found[0]
    succeed("uv", "python", "install", "--no-bin", version)
    return succeed("uv", "python", "find", "--no-project", version).strip()


def controller(folder, series, *packages):
    """A virtual environment with that ansible-core. Returns its bin folder."""
    succeed("uv", "venv", "--system-certs", f"--python={python(SERIES[series])}", folder)
    succeed(
        "uv",
        "pip",
        "install",
        "--system-certs",
        "--compile-bytecode",
        f"--python={folder}",
        f"ansible-core~={series}.0",
        *packages,
    )
    return folder / "bin"
