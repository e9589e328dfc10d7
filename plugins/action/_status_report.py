"""Prints the fleet's status, and writes it as JSON."""

from __future__ import annotations

from typing import Any

from ..module_utils._base.system import to_json
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._reports.output import write_reports
    from ..plugin_utils._reports.status import FORMAT_VERSION, status_text

UNREAD = {"services": {}, "drift": [], "problems": ["It is unreachable, or could not be read."]}


class ActionModule(Action):
    _requires_connection = False

    def act(self, args: dict[str, Any]) -> dict[str, Any]:
        found = self.results_with("problems", "__vllm_status")
        hosts = {
            name: {key: found.get(name, UNREAD)[key] for key in UNREAD}
            for name in self.task_vars["ansible_play_hosts_all"]
        }
        troubles = {name: host["problems"] + host["drift"] for name, host in hosts.items()}
        document = {"format_version": FORMAT_VERSION, "ok": not any(troubles.values()), "hosts": hosts}
        say(f"\n{status_text(hosts)}\n\n{write_reports(args['folder'], {'status.json': to_json(document)})}")
        return {"troubles": troubles}
