"""The Prometheus alerts."""

from __future__ import annotations

from collections.abc import Mapping
from string import Template

from .._base.templates import ROLES
from .._engines.vllm.arguments.parsing import VALUE_FLAGS


class AlertsTemplate(Template):
    """In it, @{name} is the pattern of a metric, or a flag. Prometheus's own templates use both {{ }} and $."""

    delimiter = "@"


def alert_rules(metrics: Mapping[str, str]) -> str:
    text = (ROLES / "vllm_monitoring/files/alerts.yml.in").read_text(encoding="utf-8")
    flags = {f"{setting}_flag": flag for flag, setting in VALUE_FLAGS.items()}
    return AlertsTemplate(text).substitute(metrics, **flags)
