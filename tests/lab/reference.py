"""Writes the reference pages, from the roles' argument specs and the modules' documentation."""

import importlib
import json
import re

import yaml

from lab import ROOT

ROLES = sorted(folder.name for folder in (ROOT / "roles").iterdir())
MODULES = sorted(path.stem for path in (ROOT / "plugins/modules").glob("[!_]*.py"))
VARIABLES_INTRO = """\
# Variables

Written by `make docs`. Playbooks act on the group `vllm`; `-e vllm_hosts=PATTERN` names other hosts. A variable or an
extra argument beats a tuning result, then the workload, then the planner's rule.
"""
MODULES_INTRO = """\
# Modules

Written by `make docs`; `ansible-doc cpuserve.llm.NAME` shows the same. Those whose names start with `_` are private.
"""


def options(role):
    specs = yaml.safe_load((ROOT / "roles" / role / "meta/argument_specs.yml").read_text())
    return specs["argument_specs"]["main"]["options"]


def prose(description):
    text = description if isinstance(description, str) else " ".join(description)
    return re.sub(r"\b[CEMOV]\((.*?)\)", r"`\1`", text)


def flattened(entries, prefix=""):
    for name, entry in entries.items():
        yield prefix + name, entry
        yield from flattened(entry.get("suboptions") or entry.get("contains") or {}, f"{prefix}{name}.")


def default_of(option):
    default = option.get("default")
    if default in (None, [], {}):
        return "required" if option.get("required") else ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def table(first, second, entries, cell):
    rows = [[first, second, "Meaning"], ["---"] * 3]
    for name, entry in flattened(entries):
        choices = f" One of {', '.join(f'`{choice}`' for choice in entry['choices'])}." if "choices" in entry else ""
        rows.append([f"`{name}`", cell(entry), prose(entry["description"]) + choices])
    return "\n" + "".join("| " + " | ".join(text.replace("|", "\\|") for text in row) + " |\n" for row in rows)


def module_section(name):
    module = importlib.import_module(f"ansible_collections.cpuserve.llm.plugins.modules.{name}")
    documentation = yaml.safe_load(module.DOCUMENTATION)
    return (
        f"\n## `{name}`\n\n{documentation['short_description']}. {prose(documentation['description'])}\n"
        + table("Option", "Default", documentation["options"], default_of)
        + table("Returns", "Type", yaml.safe_load(module.RETURN), lambda entry: entry["type"])
    )


def pages():
    roles = (f"\n## The role `{role}`\n{table('Variable', 'Default', options(role), default_of)}" for role in ROLES)
    return {
        ROOT / "docs/variables.md": VARIABLES_INTRO + "".join(roles),
        ROOT / "docs/modules.md": MODULES_INTRO + "".join(map(module_section, MODULES)),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
