"""The operator's own lines in a gateway's configuration: how they are marked, kept out of diffs, and blamed."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...module_utils._contracts.deployment import Difference
from ...module_utils._contracts.gateway import EXTRA_FILE, ExtraConfig
from .._settings.gateway_extra import PLACES, VARIABLE

HEADING = f"# From {VARIABLE}: "
# Only the operator's lines are indented with a tab. That also keeps the host from adding DNS options to their servers.
INDENT = "\t"
BLOCK = re.compile(rf"^{re.escape(HEADING)}\w+\n(?:{INDENT}.*\n)*", re.MULTILINE)


def marked_blocks(extra: ExtraConfig) -> dict[str, str]:
    """Each place -> the text for the templates to print there, which is empty where the operator adds nothing."""
    blocks = {
        place: f"{HEADING}{place}\n" + "".join(f"{INDENT}{line}\n" for line in lines) for place, lines in extra.items()
    }
    return {place: blocks.get(place, "") for place in PLACES}


def without_extra_lines(diff: Sequence[Difference]) -> list[Difference]:
    """For --diff, which must not show the secrets that those lines may hold."""
    shown: list[Difference] = []
    for entry in diff:
        if entry.get("after_header", "").endswith(f"/{EXTRA_FILE}"):
            shown.append({"prepared": f"{VARIABLE} changes; its content may be secret."})
        elif "after" in entry:
            shown.append({**entry, "before": BLOCK.sub("", entry["before"]), "after": BLOCK.sub("", entry["after"])})
        else:
            shown.append(entry)
    return shown


def rejection_text(config: str, alerts: Sequence[str]) -> str:
    """HAProxy counts the lines of a file that the operator never sees, so they are counted again in the variable."""
    lines = config.split("\n")

    def place_of(match: re.Match[str]) -> str:
        number = heading = min(int(match[1]), len(lines))
        while lines[heading - 1].startswith(INDENT):
            heading -= 1
        if heading == number:
            return "the gateway's own configuration"
        return f"line {number - heading} of {lines[heading - 1].removeprefix(HEADING)}"

    # A line that is added to every backend draws the same complaint for each.
    complaints = dict.fromkeys(re.sub(r"[^\s\[]*haproxy\.cfg:(\d+)", place_of, alert) for alert in alerts)
    return f"HAProxy rejects the gateway's configuration with {VARIABLE} in it. It says: {' '.join(complaints)}"
