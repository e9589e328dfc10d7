#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _selinux
short_description: Load the SELinux policy module that the gateways need
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.outcome import Answer, finish, outcome
from ..module_utils._base.system import file_diff
from ..module_utils._system import selinux


def main() -> None:
    module = AnsibleModule({"policy": {"type": "str", "required": True}}, supports_check_mode=True)

    def work() -> Answer:
        before, policy = selinux.installed_module(), module.params["policy"]
        if before != policy and not module.check_mode:
            selinux.install_module(policy)
        return {"changed": before != policy, "diff": file_diff(Path(f"{selinux.MODULE}.cil"), before, policy)}

    finish(module, outcome(work))


if __name__ == "__main__":
    main()
