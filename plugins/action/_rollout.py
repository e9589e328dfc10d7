"""Activates a host's planned configuration. In check mode it reports what the plan says would happen."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._base.action import Action

FROM_PLAN = ("config", "planned_from", "states", "probes", "restart", "last_change")


class ActionModule(Action):
    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        planned = args.pop("planned")
        diff = {"diff": planned["differences"]} if self._task.diff else {}
        if self._task.check_mode:
            return {
                "changed": bool(planned["instance_changes"]) or planned["config"] != planned["planned_from"],
                **diff,
            }
        result = self.run_job("_rollout", args | {key: planned[key] for key in FROM_PLAN})
        if result.get("failed"):
            result["already_changed"] = self._already_changed()
            others = ", ".join(result["already_changed"]) or "none"
            result["msg"] = f"{self.host}: {result['msg']} The rollout stops. Hosts changed before this one: {others}."
            return result
        return result | diff

    def _already_changed(self) -> list[str]:
        results = {host: self.registered(host, "__vllm_rollout") for host in self.task_vars["ansible_play_hosts_all"]}
        return [host for host, result in results.items() if result.get("changed") and not result.get("failed")]
