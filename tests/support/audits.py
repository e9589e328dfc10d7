"""Runs the command of docs/audit.md, and reads its files once CycloneDX's own validator has passed them."""

import json
import re
import shlex

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL

from lab import ROOT


def documented_playbook():
    """Its name, for an Operator, who gives the same command the bench's inventory."""
    (command,) = re.findall(r"^\$ (.*)", (ROOT / "docs/audit.md").read_text(), re.M)
    *start, playbook = shlex.split(command)
    assert start == ["ansible-playbook", "-i", "hosts.yml"]
    return playbook.removeprefix("cpuserve.llm.")


def validated(text):
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    bill = json.loads(text)
    for purl in (part["purl"] for part in bill["components"] if "purl" in part):
        assert PackageURL.from_string(purl).version, purl
    return bill


def read(report_dir):
    """audit.json, and each bill by its file's name."""
    report = json.loads((report_dir / "audit/audit.json").read_text())
    bills = {path.name: validated(path.read_text()) for path in (report_dir / "audit").glob("*.cdx.json")}
    assert bills.keys() == report["bills"].keys()
    return report, bills


def all_text(report_dir):
    return "".join(path.read_text() for path in (report_dir / "audit").iterdir())


def parts(bill, *purl_types):
    """Those of the components that have one of these types of package URL."""
    return [
        part
        for part in bill["components"]
        if part.get("purl", "").startswith(tuple(f"pkg:{kind}/" for kind in purl_types))
    ]


def named(bill, name):
    (part,) = (part for part in bill["components"] if part["name"] == name)
    return part


def values(component, name):
    return [one["value"] for one in component.get("properties", ()) if one["name"] == f"cpuserve:{name}"]
