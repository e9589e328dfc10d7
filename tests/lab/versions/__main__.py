"""python -m lab.versions [VERSION ...]"""

import json
import sys

from ansible_collections.cpuserve.llm.plugins.plugin_utils._planner.versions import TABLES
from lab.sources import SOURCE_SHA256
from lab.versions import read_table

for version in sys.argv[1:] or SOURCE_SHA256:
    (TABLES / f"{version}.json").write_text(json.dumps(read_table(version), indent=1) + "\n")
