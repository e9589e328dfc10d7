"""Real host snapshots and model configs, from the folder that CPUSERVE_TEST_DATA names."""

import json

import pytest

from lab import DATA


def cases(kind, key=None):
    """Parametrises a test with each entry of that kind's expected.json. Without the data, it skips."""
    entries = json.loads((DATA / kind / "expected.json").read_text()) if DATA else {}
    entries = entries.get(key, {}) if key else entries
    return pytest.mark.parametrize(("name", "expected"), entries.items(), ids=list(entries))
