"""The Prometheus alerts."""

from __future__ import annotations

from string import Template

from ...module_utils._contracts.interface import MetricNames
from .._base.templates import ROLES
from .._engines.vllm.arguments.parsing import VALUE_FLAGS


class AlertsTemplate(Template):
    """In it, @{name} is a metric or a flag of the engine's. Prometheus's own templates use both {{ }} and $."""

    delimiter = "@"


def alert_rules(metrics: MetricNames) -> str:
    text = (ROLES / "vllm_monitoring/files/alerts.yml.in").read_text(encoding="utf-8")
    flags = {f"{setting}_flag": flag for flag, setting in VALUE_FLAGS.items()}
    return AlertsTemplate(text).substitute(metrics, **flags)
