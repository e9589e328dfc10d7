#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _status
short_description: Read what each replica is doing
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.outcome import finish, outcome
from ..module_utils._load.status import read_status


def main() -> None:
    module = AnsibleModule({"assumed_interfaces": {"type": "dict", "required": True}}, supports_check_mode=True)
    assumed = module.params.pop("assumed_interfaces")
    finish(module, outcome(lambda: read_status(assumed)))


if __name__ == "__main__":
    main()
