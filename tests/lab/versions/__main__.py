"""python -m lab.versions [VERSION ...]"""

import json
import sys

from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.versions import TABLES
from lab.sources import SOURCE_SHA256
from lab.versions import read_table


def written(value, depth=0):
    """A line for each flag or name, so that the difference between two versions can be read."""
    inner = " " * (depth + 1)
    if isinstance(value, dict) and "takes" not in value:
        lines = [f"{inner}{json.dumps(key)}: {written(item, depth + 1)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{inner[1:]}}}"
    if isinstance(value, list) and len(value) > 10:
        return "[\n" + ",\n".join(inner + json.dumps(item) for item in value) + f"\n{inner[1:]}]"
    return json.dumps(value)


for version in sys.argv[1:] or SOURCE_SHA256:
    (TABLES / f"{version}.json").write_text(written(read_table(version)) + "\n")
