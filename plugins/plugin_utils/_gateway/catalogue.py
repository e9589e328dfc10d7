"""The answers to GET /v1/models and /v1/models/NAME, as files that the gateway sends by itself."""

from __future__ import annotations

import json
from collections.abc import Collection

from ...module_utils._contracts.gateway import Listener
from ...module_utils._system.haproxy import name_digest
from .pools import Pool

EVERY_MODEL = "models.json"


def list_file(label: str) -> str:
    return f"models-{name_digest(label).lower()[:16]}.json"


def entry_file(served_name: str) -> str:
    return f"model-{name_digest(served_name).lower()[:16]}.json"


def catalogue_files(pools: list[Pool], listener: Listener) -> dict[str, str]:
    teams = listener.get("teams", {})
    return {
        EVERY_MODEL: model_list(pools),
        **{list_file(label): model_list(pools, rules["models"]) for label, rules in teams.items() if "models" in rules},
        **{entry_file(name): json.dumps(entry) + "\n" for name, entry in _entries(pools).items()},
    }


def model_list(pools: list[Pool], only: Collection[str] | None = None) -> str:
    data = [entry for name, entry in _entries(pools).items() if only is None or name in only]
    return json.dumps({"object": "list", "data": data}) + "\n"


def _entries(pools: list[Pool]) -> dict[str, dict[str, object]]:
    lengths: dict[str, int] = {}
    for pool in pools:
        lengths |= {name: min(lengths.get(name, pool.max_model_len), pool.max_model_len) for name in pool.names}
    return {
        name: {"id": name, "object": "model", "created": 0, "owned_by": "vllm", "max_model_len": length}
        for name, length in lengths.items()
    }
