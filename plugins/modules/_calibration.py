#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _calibration
short_description: Time the engine's kernels, and keep the rates on the host
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base import job
from ..module_utils._base.outcome import finish
from ..module_utils._load.calibration import calibrate


def main() -> None:
    module = AnsibleModule(
        {
            "orders": {"type": "list", "elements": "dict"},
            "is_asked_for": {"type": "bool", "required": True},
            **job.ARGUMENTS,
        },
        required_if=[("job_started", False, ["orders"])],
    )
    orders, is_asked_for = module.params.pop("orders"), module.params["is_asked_for"]
    finish(module, job.run_slice(module.params, lambda progress: calibrate(orders, is_asked_for, progress)))


if __name__ == "__main__":
    main()
