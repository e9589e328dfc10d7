#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _reservation
short_description: Reserve a host's capacity for this run, release it, or ask a measurement to give it up
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

import time

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base import job, reservation
from ..module_utils._base.outcome import Answer, finish, outcome


def main() -> None:
    options = {
        "state": {"type": "str", "choices": ["held", "released", "wanted"], "required": True},
        "lease": {"type": "int", "default": reservation.LEASE_SECONDS},
        "pause": {"type": "int", "default": 0},
    }
    module = AnsibleModule({**options, **job.ARGUMENTS})
    state, holder = module.params["state"], module.params["holder"]

    def work() -> Answer:
        if state == "held":
            return {"other": reservation.reserve(holder, module.params["lease"])}
        if state == "wanted":
            reservation.ask_to_give_way(reservation.describe(holder))
        else:
            reservation.release(holder["run"])
        time.sleep(module.params["pause"])
        return {}

    finish(module, outcome(work))


if __name__ == "__main__":
    main()
