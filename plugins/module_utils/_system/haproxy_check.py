"""Has HAProxy judge a configuration, without touching the one that is installed."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

# Only an alert's first line is taken. After a stray quote, the next repeats the whole faulty line, secrets and all.
ALERT = re.compile(r"^\[ALERT\][^:\n]*: (?:config : )?(.+)", re.MULTILINE)
CLOSING_WORDS = ("Error(s) found in", "Fatal errors found")


def complaints_about(haproxy: str, config_name: str, files: Mapping[str, str]) -> list[str]:
    """Empty if HAProxy accepts it. ``files`` holds the configuration, and the keys and certificates that it names."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        command = [haproxy, "-c", "-f", str(Path(folder, config_name))]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    if not done.returncode:
        return []
    alerts = [alert for alert in ALERT.findall(done.stderr + done.stdout) if not alert.startswith(CLOSING_WORDS)]
    return alerts or [f"Nothing, and its exit status is {done.returncode}."]
