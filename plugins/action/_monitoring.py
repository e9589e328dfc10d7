"""Turns the surveys of a play's hosts into the monitoring folder's files."""

from __future__ import annotations

from typing import Any

from ..module_utils._base.errors import OperatorError
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, native

if HAS_PYDANTIC:
    from ..plugin_utils._monitoring.folder import HOST_FILES, host_file_names, host_files, shared_files


class ActionModule(Action):
    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        if not args["folder"]:
            raise OperatorError("Set vllm_monitoring_dir to the folder that Prometheus should read.")
        surveys, files, silent = self.results_with("gateways", "__vllm_monitoring_found"), shared_files(), []
        for host, survey in surveys.items():
            own = self.task_vars["hostvars"][host]
            address = native(own.get("vllm_advertise_address") or own.get("ansible_host") or host)
            found = host_files(host, address, survey)
            files |= found
            silent += [host] if not found and any(survey["gateways"].values()) else []
        if silent:
            self.warn([f"No metrics come from {', '.join(silent)}. Set vllm_metrics_port there, and deploy."])
        unseen = (host for host in self.task_vars["groups"]["all"] if host not in surveys)
        options = {
            "folder": args["folder"],
            "files": files,
            "owned": [pattern.format("*") for pattern in HOST_FILES],
            "kept": [name for host in unseen for name in host_file_names(host)],
        }
        result = self.call("_monitoring", options)
        if any(name.startswith("rules/") for name in result.get("touched", [])) and not self._task.check_mode:
            self.warn(["The rules have changed. Reload Prometheus to apply them."])
        return result
