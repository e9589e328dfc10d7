#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _gateway
short_description: Check, install and load a gateway's configuration, and open its ports
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._outcome import finish, outcome
from ..module_utils._secrets import take_private_options
from ..module_utils._service import firewall, gateway, job
from ..module_utils._service.rotation import Rotation


def main() -> None:
    module = AnsibleModule(
        {
            "name": {"type": "str", "required": True},
            "files": {"type": "dict", "required": True, "no_log": True},
            "unit": {"type": "str", "required": True},
            "firewall_ports": {"type": "list", "elements": "int", "default": []},
            "restart": {"type": "bool", "default": False},
            "drain_timeout": {"type": "int", "default": 0},
            **job.ARGUMENTS,
        },
        supports_check_mode=True,
    )
    files = take_private_options(module)["files"]

    params = module.params

    def work(progress: job.Progress = lambda _text: None) -> dict[str, Any]:
        rotation = Rotation(params["drain_timeout"], progress)
        loaded = gateway.apply(params["name"], files, params["unit"], module.check_mode, params["restart"], rotation)
        opened = firewall.set_ports(params["name"], params["firewall_ports"], module.check_mode)
        return {
            "changed": loaded["changed"] or opened["changed"],
            "diff": loaded["diff"] + opened["diff"],
            "notes": loaded["notes"] + opened["notes"] + rotation.warnings,
        }

    # A reload forgets which replicas are out of rotation, so it takes the lock that a rollout holds.
    finish(module, outcome(work) if module.check_mode else job.run_slice(params, work))


if __name__ == "__main__":
    main()
