"""How a unit starts vLLM, and the server of its disk cache."""

from __future__ import annotations

import json

from .....module_utils._contracts.plan import Instance
from ...hosting import Places, Start
from ..runtime import with_our_plugin
from . import disk_cache


def start(instance: Instance, places: Places) -> Start:
    uses, plugin = places.uses, places.runtime / "plugin"
    lines = [[uses["model"]], *([[f"--spec-model={uses['draft']}"]] if "draft" in uses else [])]
    for index, (name, folder) in enumerate(uses.get("adapters", {}).items()):
        lines.append([*["--lora-modules"] * (index == 0), json.dumps({"name": name, "path": folder})])
    lines += [[word] for word in instance["args"]]
    program, env = f"{places.runtime}/venv/bin/vllm serve", instance["env"]
    if "disk_cache" not in instance:
        return Start(program, lines, with_our_plugin(env, plugin, uses["version"]))
    both = {**disk_cache.QUIET, disk_cache.KEY_VARIABLE: f"{places.disk_cache_run}/key"}
    return Start(
        program,
        lines,
        with_our_plugin(places.with_addon(both | env), plugin, uses["version"]),
        cache_command=[places.python, "-m", f"{disk_cache.PACKAGE}.server", *instance["disk_cache"]["args"]],
        cache_env=places.with_addon(both | {"OMP_NUM_THREADS": "1"}),
    )
