"""The Prometheus alerts."""

from __future__ import annotations

from string import Template

from ...module_utils._contracts.interface import MetricNames
from .._base.templates import ROLES


class AlertsTemplate(Template):
    """In it, @{name} is one of the engine's metrics. Prometheus's own templates have taken both {{ }} and $."""

    delimiter = "@"


def alert_rules(metrics: MetricNames) -> str:
    text = (ROLES / "vllm_monitoring/files/alerts.yml.in").read_text(encoding="utf-8")
    return AlertsTemplate(text).substitute(metrics)
