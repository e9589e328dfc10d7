#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _watchdog
short_description: Install or remove the service that restarts hung replicas
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._outcome import finish, outcome
from ..module_utils._service.watchdog import set_watchdog


def main() -> None:
    module = AnsibleModule(
        {
            "enabled": {"type": "bool", "required": True},
            "script": {"type": "str", "required": True},
            "unit": {"type": "str", "required": True},
        },
        supports_check_mode=True,
    )
    finish(module, outcome(lambda: {"changed": set_watchdog(**module.params, check_mode=module.check_mode)}))


if __name__ == "__main__":
    main()
