#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _rollout
short_description: Move a host to a stored configuration, replica by replica
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""


from ..module_utils._base import job
from ..module_utils._base.discreet_module import DiscreetModule
from ..module_utils._base.outcome import Answer, finish
from ..module_utils._service.cases import CaseGate
from ..module_utils._service.rollout import Rollout


def main() -> None:
    module = DiscreetModule(
        {
            "config": {"type": "str", "required": True},
            "planned_from": {"type": "str"},
            "last_change": {"type": "dict"},
            "event": {"type": "dict", "required": True},
            "cover": {"type": "dict", "required": True},
            "states": {"type": "dict", "default": {}},
            "probes": {"type": "dict", "default": {}},
            # The operator's prompts stay out of the host's journal.
            "cases": {"type": "dict", "no_log": True},
            "restart": {"type": "bool", "default": False},
            "only_repair": {"type": "bool", "default": False},
            "drain_timeout": {"type": "int", "required": True},
            "start_timeout": {"type": "int", "required": True},
            **job.ARGUMENTS,
        },
    )
    params, files = module.params, module.take_private_options()["cases"]

    def work(progress: job.Progress) -> Answer:
        cases = CaseGate(files or {}, progress)
        rollout = Rollout(
            params["states"],
            params["probes"],
            params["drain_timeout"],
            params["start_timeout"],
            progress,
            cases,
            params["cover"],
        )
        if params["only_repair"]:
            return rollout.repair(params["config"], params["planned_from"])
        done = rollout.activate(*(params[key] for key in ("config", "planned_from", "restart", "last_change", "event")))
        return {**done, "scores": list(cases.scores.values())}

    finish(module, job.run_slice(params, work))


if __name__ == "__main__":
    main()
