"""A file of cases as the gate of a rollout. The stand-in's answers name its model."""

import re

from lab.benches import SERVED
from support import traffic

CASES = """
pass_rate: 50%
cases:
  - {name: "{{ model }}", prompt: "Who are you, {{ nobody }} {% if %}?", max_tokens: 2, contains: lab--tiny}
  - {name: speaks, prompt: Hello, max_tokens: 2, contains: word}
"""


def test_a_worse_model_stops_at_the_canary_and_answers_no_client(ops, api, tmp_path):
    (tmp_path / "cases.yml").write_text(CASES)
    before, change = ops.starts("medium", "small"), {"vllm_model": "lab/other", "vllm_probes": f"{tmp_path}/cases.yml"}
    with traffic.steady_load(api, SERVED, 3) as (answers, failures):
        run = ops.fail("large: .*passes 1 of 2 cases in cases.yml, and passed 2 of 2 before", "deploy", **change)
    (shown,) = (line for line in run.output.splitlines() if line.startswith("  large | The case"))
    assert re.search(r"'{{ model }}' now fails, .* Old: '\S+ lab--tiny word' New: '\S+ lab--other word'", shown)
    assert "The last good configuration is back" in run.output
    assert (failures, ops.starts("medium", "small")) == ({}, before)
    assert {answer.split()[1] for answer in answers} == {"lab--tiny"}
    assert "Who are you" not in ops.host("large").check_output("journalctl --no-pager")
