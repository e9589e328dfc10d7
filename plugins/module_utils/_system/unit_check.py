"""Has systemd read units before they are installed. It would skip a misspelt directive with only a warning."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .._base.errors import OperatorError
from .._base.system import attempt

# systemd still obeys a directive of which it says this.
MERELY_DATED = re.compile(r"deprecated|obsolete|will be removed|please (use|update)", re.IGNORECASE)
NOT_INSTALLED = 127


def verify_units(units: Mapping[str, str]) -> None:
    """``units`` maps each unit's name to its text."""
    if not units:
        return
    with tempfile.TemporaryDirectory(prefix="cpuserve-units-") as folder:
        for name, text in units.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        command = ["systemd-analyze", "verify", "--man=no", *(f"{folder}/{name}" for name in units)]
        status, output = attempt(command, {"SYSTEMD_LOG_TARGET": "console", "SYSTEMD_COLORS": "0"})
    if status == NOT_INSTALLED or re.search(r"^Failed to (initialize|start up) manager", output, re.MULTILINE):
        raise OperatorError(f"vllm_unit_overrides cannot be checked here: {output.strip().splitlines()[-1]}")
    # The exit status is no guide: it is 0 after an unknown directive, and 1 if the engine is not installed yet.
    about_a_line = re.findall(rf"^{re.escape(folder)}/[^:]+:\d+: (.*)", output, re.MULTILINE)
    about_a_unit = re.findall(rf"^(?:{'|'.join(map(re.escape, units))}): (.*Refusing\.?)$", output, re.MULTILINE)
    obeyed = [text for text in about_a_line if MERELY_DATED.search(text) and "ignor" not in text.lower()]
    # The replicas of a service repeat each complaint.
    complaints = dict.fromkeys(text.rstrip(".") for text in (*about_a_line, *about_a_unit) if text not in obeyed)
    if complaints:
        raise OperatorError(
            f"systemd does not accept the new unit, so it was not stored. It says: {'; '.join(complaints)}. "
            "Correct vllm_unit_overrides."
        )
