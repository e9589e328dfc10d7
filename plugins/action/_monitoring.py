"""Turns the surveys of a play's hosts into the monitoring folder's files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._base.errors import OperatorError
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, native

if HAS_PYDANTIC:
    from ..plugin_utils._monitoring.folder import host_file_names, host_files, shared_files
    from ..plugin_utils._monitoring.host_files import Deployment


class Arguments(TypedDict):
    folder: str | None
    # That of a host that could not be read is empty.
    surveys: dict[str, Deployment]
    # vllm_gateway_removed_hosts, of all the play's hosts together.
    removed_hosts: list[str]


class ActionModule(Action[Arguments]):
    def act(self, args: Arguments) -> Mapping[str, object]:
        if not args["folder"]:
            raise OperatorError("Set vllm_monitoring_dir to the folder that Prometheus should read.")
        surveys = {host: survey for host, survey in args["surveys"].items() if survey}
        files, silent = shared_files(), []
        for host, survey in surveys.items():
            own = self.task_vars["hostvars"][host]
            address = native(own.get("vllm_advertise_address") or own.get("ansible_host") or host)
            found = host_files(host, address, survey)
            files |= found
            silent += [host] if not found and any(survey["gateways"].values()) else []
        if silent:
            self.warn([f"No metrics come from {', '.join(silent)}. Set vllm_metrics_port there, and deploy."])
        # That this run did not see a host says nothing, since its inventory may be a part of the fleet's.
        dismissed = set(args["removed_hosts"]) - surveys.keys()
        gone = [name for host in (*surveys, *dismissed) for name in host_file_names(host) if name not in files]
        result = self.call("_monitoring", {"folder": args["folder"], "files": files | dict.fromkeys(gone)})
        if any(name.startswith("rules/") for name in result.get("touched", [])) and not self._task.check_mode:
            self.warn(["The rules have changed. Reload Prometheus to apply them."])
        return result
