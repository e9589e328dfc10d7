"""The monitoring folder. Each host has files of its own, so that a run under --limit leaves the others alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

import yaml

from ...module_utils._base.system import to_json
from .._engines.registry import ENGINES
from .._reports.output import file_stem
from .alerts import alert_rules
from .dashboard import dashboard
from .host_files import Deployment, plan_rules, scrape_targets

HEADER = "---\n# Managed by cpuserve.llm. The next deploy undoes any edit.\n"
HOST_FILES = ("targets/cpuserve-host-{}.json", "rules/cpuserve-host-{}.yml")


def metric_patterns() -> dict[str, str]:
    """For each figure, a regular expression of every engine's name for it."""
    declared = [cast(Mapping[str, str], engine.interface("chat")["metrics"]) for engine in ENGINES.values()]
    return {key: "|".join(sorted({names.get(key, "") for names in declared} - {""})) for key in declared[0]}


def shared_files() -> dict[str, str]:
    metrics = metric_patterns()
    return {
        "rules/cpuserve-alerts.yml": alert_rules(metrics),
        "dashboards/cpuserve.json": to_json(dashboard(metrics)),
    }


def host_file_names(host: str) -> list[str]:
    return [pattern.format(file_stem(host)) for pattern in HOST_FILES]


def host_files(host: str, address: str, survey: Deployment) -> dict[str, str]:
    """A host that exports no metrics has no files."""
    targets = scrape_targets(host, address, survey)
    texts = (to_json(targets), HEADER + yaml.safe_dump(plan_rules(host, survey), sort_keys=False))
    return dict(zip(host_file_names(host), texts, strict=True)) if targets else {}
