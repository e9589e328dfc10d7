#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _audit
short_description: List what a machine runs, and how that differs from its record
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

import os

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._audit.host import audit_host
from ..module_utils._base.outcome import finish, outcome


def main() -> None:
    module = AnsibleModule({}, supports_check_mode=True)
    # It reads every file, beside engines that are serving.
    os.nice(19)
    finish(module, outcome(lambda: {"audit": audit_host()}))


if __name__ == "__main__":
    main()
