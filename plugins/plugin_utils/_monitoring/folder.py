"""The monitoring folder. Each host has files of its own, so that a run under --limit leaves the others alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import yaml

from ...module_utils._base.system import to_json
from .._base.templates import ROLES
from .._reports.output import file_stem
from .dashboard import dashboard
from .host_files import plan_rules, scrape_targets

HEADER = "---\n# Managed by cpuserve.llm. The next deploy undoes any edit.\n"
HOST_FILES = ("targets/cpuserve-host-{}.json", "rules/cpuserve-host-{}.yml")


def shared_files() -> dict[str, str]:
    return {
        "rules/cpuserve-alerts.yml": (ROLES / "vllm_monitoring/files/alerts.yml").read_text(encoding="utf-8"),
        "dashboards/cpuserve.json": to_json(dashboard()),
    }


def host_file_names(host: str) -> list[str]:
    return [pattern.format(file_stem(host)) for pattern in HOST_FILES]


def host_files(host: str, address: str, survey: Mapping[str, Any]) -> dict[str, str]:
    """None for a host that exports no metrics."""
    targets = scrape_targets(host, address, survey)
    texts = (to_json(targets), HEADER + yaml.safe_dump(plan_rules(host, survey), sort_keys=False))
    return dict(zip(host_file_names(host), texts, strict=True)) if targets else {}
