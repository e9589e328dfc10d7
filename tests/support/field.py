"""Set-ups from public bug reports, from the folder that CPUSERVE_TEST_DATA names."""

import json

from lab import DATA
from support.setups import Setup


def field_case(name):
    """Its set-up, its model's folder and its host."""
    folder = DATA / "field" / name
    case = json.loads((folder / "case.json").read_text())
    options = dict(case["options"])
    return Setup(args=options.pop("extra_args", []), options=options), folder / case["model"], case["host"]


def field_names():
    return sorted(path.parent.name for path in (DATA / "field").glob("*/case.json")) if DATA else []
