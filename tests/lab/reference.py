"""Writes docs/variables.md from the roles' argument specs."""

import json

import yaml

from lab import ROOT

PAGE = ROOT / "docs" / "variables.md"
ROLES = sorted(folder.name for folder in (ROOT / "roles").iterdir())
INTRO = """\
# Variables

Written by `make docs` from the roles' argument specs. `ansible-doc cpuserve.llm.plan` describes a module, and
likewise `host_facts`, `model_info` and `probe`. Playbooks act on the group `vllm`; `-e vllm_hosts=PATTERN` names
other hosts. A variable beats an extra argument, then a tuning result, then the workload, then the planner's rule.
"""


def options(role):
    return yaml.safe_load((ROOT / "roles" / role / "meta/argument_specs.yml").read_text())["argument_specs"]["main"][
        "options"
    ]


def row(name, option):
    default = option.get("default")
    shown = "" if default in (None, [], {}) else f"`{default if isinstance(default, str) else json.dumps(default)}`"
    choices = f" One of {', '.join(f'`{choice}`' for choice in option['choices'])}." if "choices" in option else ""
    return (
        "| "
        + " | ".join(cell.replace("|", "\\|") for cell in (f"`{name}`", shown, option["description"] + choices))
        + " |\n"
    )


def page():
    head = "| Variable | Default | Meaning |\n| --- | --- | --- |\n"
    tables = (
        f"\n## The role `{role}`\n\n{head}" + "".join(row(*item) for item in options(role).items()) for role in ROLES
    )
    return INTRO + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(page())
