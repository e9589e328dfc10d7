#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _helpers
short_description: Install or remove the watchdog and the metrics exporter
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""


from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.outcome import Answer, finish, outcome
from ..module_utils._service.helpers import set_helper


def main() -> None:
    module = AnsibleModule({"helpers": {"type": "dict", "required": True}}, supports_check_mode=True)

    def work() -> Answer:
        for name, texts in ({} if module.check_mode else module.params["helpers"]).items():
            set_helper(name, texts)
        return {"changed": True, "helpers": list(module.params["helpers"])}

    finish(module, outcome(work))


if __name__ == "__main__":
    main()
