#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _configuration
short_description: Store a configuration in a folder named by its hash
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.outcome import finish, outcome
from ..module_utils._base.secrets import take_private_options
from ..module_utils._service import configs


def main() -> None:
    module = AnsibleModule(
        {
            "id": {"type": "str", "required": True},
            "record": {"type": "dict", "required": True},
            "files": {"type": "dict", "required": True, "no_log": True},
        },
        supports_check_mode=True,
    )
    config, record, files = module.params["id"], module.params["record"], take_private_options(module)["files"]

    def store() -> dict[str, Any]:
        changed = not configs.is_intact(config)
        if changed and not module.check_mode:
            configs.store(config, record, files)
        return {"changed": changed}

    finish(module, outcome(store))


if __name__ == "__main__":
    main()
