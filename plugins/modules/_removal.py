#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _removal
short_description: Drain and remove the services of a host, or a fleet gateway
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._outcome import finish
from ..module_utils._service import job
from ..module_utils._service.removal import doomed, other_gateway_exists, policy_is_doomed, remove


def main() -> None:
    module = AnsibleModule(
        {
            "fleet": {"type": "bool", "default": False},
            "models": {"type": "bool", "default": False},
            "drain_timeout": {"type": "int", "default": 0},
            **job.ARGUMENTS,
        },
        supports_check_mode=True,
    )
    fleet, models, drain_timeout = (module.params[key] for key in ("fleet", "models", "drain_timeout"))
    if module.check_mode:
        targets = [str(path) for path in doomed(fleet, models)]
        targets += ["the SELinux policy module"] if policy_is_doomed(fleet) else []
        diff = {"before": "".join(f"{path}\n" for path in targets), "after": ""}
        module.exit_json(changed=bool(targets), removed=targets, gateway_left=other_gateway_exists(fleet), diff=diff)
    finish(module, job.run_slice(module.params, lambda progress: remove(fleet, models, drain_timeout, progress)))


if __name__ == "__main__":
    main()
