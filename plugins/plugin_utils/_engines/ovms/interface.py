"""All that a host, a gateway or a report needs to know of a running OpenVINO Model Server, as data."""

from __future__ import annotations

from ....module_utils._contracts.interface import Api, Interface, LogPatterns
from .. import openai, relayed

LIBRARY = "a library that it needs is missing. Its archives are for Ubuntu and RHEL, and `ldd` on bin/ovms names it"


def log_patterns() -> LogPatterns:
    return {
        # As in "[2026-01-02 03:04:05.678][9][serving][error][server.cpp:12] ".
        "line_prefix": r"((\[[^\]]*\])+ )?",
        "causes": [{"pattern": "error while loading shared libraries", "code": "missing_library", "text": LIBRARY}],
        "slow_signs": [],
    }


def interface_for(api: Api) -> Interface:
    return {
        "health_path": "/v2/health/ready",
        "metrics_path": "/metrics",
        "routes": list(openai.TEXT_ROUTES),
        "proof": openai.proof(api),
        "answer": openai.answer(api),
        "metrics": relayed.metrics(running="ovms_current_graphs"),
        "labelled_metrics": relayed.LABELLED_METRICS,
        "cache_report": None,
        "hang_test": {"request": openai.smallest_request(api), "computing_processes": [], "names_model": True},
        "logs": log_patterns(),
        "load_generator": relayed.load_generator(),
    }
