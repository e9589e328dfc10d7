#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _maintenance
short_description: Carry out one step of a machine's maintenance
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base import job
from ..module_utils._base.outcome import Answer, finish, outcome
from ..module_utils._service.maintenance import Maintenance, forget


def main() -> None:
    steps = ["look", "take_out", "patch", "check_hardware", "finish", "forget"]
    options = {
        "step": {"type": "str", "choices": steps, "required": True},
        "order": {"type": "dict", "required": True},
        "drain_timeout": {"type": "int", "default": 0},
    }
    module = AnsibleModule({**options, **job.ARGUMENTS}, supports_check_mode=True)
    params, step = module.params, module.params["step"]

    def work(progress: job.Progress = lambda _text: None) -> Answer:
        maintenance = Maintenance(params["order"], progress)
        if step == "look":
            return maintenance.look(module.check_mode)
        if module.check_mode:
            return {}
        if step == "take_out":
            return {"changed": True, "notes": maintenance.take_out(params["drain_timeout"])}
        if step == "patch":
            return {"changed": True, "reboot": maintenance.patch()}
        if step == "forget":
            return {"changed": forget()}
        (maintenance.finish if step == "finish" else maintenance.check_hardware)()
        return {}

    is_long = step in ("look", "take_out", "patch") and not module.check_mode
    finish(module, job.run_slice(params, work, is_change=step != "look") if is_long else outcome(work))


if __name__ == "__main__":
    main()
