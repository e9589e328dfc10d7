import re

import yaml

from lab import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def yaml_blocks(page):
    return [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]


def recipe(page, heading):
    """The variables of that section, and each of its commands as a playbook with its options."""
    text = (ROOT / "docs" / page).read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    variables = yaml.safe_load(block[1]) if (block := re.search(r"```yaml\n(.*?)```", text, re.S)) else {}
    commands = re.findall(r"^\$ ansible-playbook -i inventory cpuserve\.llm\.(.*)", text, re.M)
    assert len(commands) == text.count("\n$ ") > 0
    return variables, [command.split() for command in commands]
