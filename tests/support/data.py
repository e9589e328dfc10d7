"""Real host snapshots and model configs, from the folder that CPUSERVE_TEST_DATA names."""

import json

import pytest

from lab import DATA


def needs(folder):
    """Skips a test without that folder of the data, with a reason that the summary shows."""
    return pytest.mark.skipif(not (DATA and (DATA / folder).exists()), reason=f"CPUSERVE_TEST_DATA has no {folder}")


def cases(kind, key=None):
    """Parametrises a test with each entry of that kind's expected.json."""
    if DATA is None:
        return needs(kind)
    entries = json.loads((DATA / kind / "expected.json").read_text())
    entries = entries.get(key, {}) if key else entries
    return pytest.mark.parametrize(("name", "expected"), entries.items(), ids=list(entries))
