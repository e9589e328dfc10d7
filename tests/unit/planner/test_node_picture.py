"""The picture of a NUMA node in plan.html."""

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._reports.page import _node
from support.planning import SMALL, host, plan_host


def test_what_is_left_to_other_software_is_drawn_and_the_parts_fill_the_node():
    plan = plan_host({"host": host(64, 16), "model": SMALL, "reserved_memory": 8, "reserved_cores": 2})
    view = _node(plan["nodes"][0], plan)
    assert [core.role for core in view.cores].count("reserved") == 2
    assert {part.key: part.size for part in view.parts}["reserved"] == "8 GiB"
    assert sum(float(part.percent) for part in view.parts) == pytest.approx(100, abs=0.1)
