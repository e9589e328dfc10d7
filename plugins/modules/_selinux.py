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

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._outcome import finish, outcome
from ..module_utils._service import paths, selinux


def main() -> None:
    module = AnsibleModule({"policy": {"type": "str", "required": True}}, supports_check_mode=True)

    def work() -> dict[str, Any]:
        policy = module.params["policy"]
        changed = selinux.installed_checksum() != paths.fingerprint([policy])
        if changed and not module.check_mode:
            selinux.install_module(policy)
        return {"changed": changed, "diff": {"prepared": policy} if changed else {}}

    finish(module, outcome(work))


if __name__ == "__main__":
    main()
