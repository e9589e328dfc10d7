#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _handover
short_description: Begin or end passing packets on to the fleet gateway that gives the floating address up
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.outcome import Answer, finish, outcome
from ..module_utils._gateway import handover


def main() -> None:
    module = AnsibleModule({"holder": {"type": "str"}, "drain_timeout": {"type": "int", "default": 0}})

    def work() -> Answer:
        if module.params["holder"]:
            handover.forward_to(module.params["holder"], module.params["drain_timeout"])
        else:
            handover.end()
        return {"changed": True}

    finish(module, outcome(work))


if __name__ == "__main__":
    main()
