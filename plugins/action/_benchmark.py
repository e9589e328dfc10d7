"""Measures a host's deployed services: under load through its gateway, or to their limits on a drained replica."""

from __future__ import annotations

from typing import Any

from ..module_utils._base import paths
from ..plugin_utils._base.action import HAS_PYDANTIC, Action
from ..plugin_utils._engines.vllm.interface import assumed_interfaces

if HAS_PYDANTIC:
    from ..plugin_utils._analysis.conditions import describe_service, load_conditions
    from ..plugin_utils._base.refusal import Refusal
    from ..plugin_utils._deploy.batches import kind_of
    from ..plugin_utils._reports.runbook import runbook_page
    from ..plugin_utils._settings.gateway import Listener
    from ..plugin_utils._settings.measuring import measurable_services
    from ..plugin_utils._settings.variables import Variables, read_variables


class ActionModule(Action):
    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        variables, survey = read_variables(args["variables"]), args["survey"]
        capacity = variables.measuring.benchmark_mode == "capacity"
        names = measurable_services(survey, "present", *(["drained"] if capacity else []))
        if capacity and not self.claims(["capacity", kind_of(survey["record"]["plan"])]):
            return {"skipped": True, "msg": "Another host of this kind is measured."}
        if self._task.check_mode:
            return {"changed": capacity, "msg": f"It would measure {', '.join(names)}."}
        options, services = self._options(variables, survey), {}
        for name in names:
            result = self.run_job(
                "_benchmark", options | {"service": name}, once={"assumed_interfaces": assumed_interfaces()}
            )
            if result.get("failed"):
                return result
            if capacity:
                page = runbook_page(self.host, name, survey, result["capacity"])
                services[name] = {"capacity": result["capacity"], "page": page}
            else:
                about = describe_service(survey["record"], name)
                loads = [load | {"conditions": load_conditions(about, load)} for load in result["loads"]]
                services[name] = about | {"loads": loads}
        return {"changed": capacity, "services": services, "targets": variables.measuring.targets}

    def _options(self, variables: Variables, survey: dict[str, Any]) -> dict[str, Any]:
        if not survey["gateways"][paths.HOST_GATEWAY]:
            raise Refusal("not_deployed", "Its gateway is not set up. Run deploy first.")
        listener, wanted = Listener(**survey["gateways"][paths.HOST_GATEWAY]["listener"]), variables.gateway
        known = [label for label, key_id in wanted.listener().key_ids.items() if key_id in listener.key_ids.values()]
        if listener.key_ids and not known:
            raise Refusal("api_keys", "Its gateway knows none of the keys in vllm_api_keys. Give one that is deployed.")
        return {
            "mode": variables.measuring.benchmark_mode,
            "url": listener.url(),
            "api_key": wanted.api_keys[known[0]] if known else None,
            "levels": variables.measuring.benchmark_concurrency,
            "targets": variables.measuring.targets,
            "drain_timeout": variables.operation.drain_timeout,
            "start_timeout": variables.operation.start_timeout,
        }
