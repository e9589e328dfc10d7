#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _trial
short_description: Let the installed engine judge a service's weight format
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base import job
from ..module_utils._base.outcome import finish
from ..module_utils._install.trial import run_trial


def main() -> None:
    module = AnsibleModule({"trial": {"type": "dict", "required": True}, **job.ARGUMENTS})
    finish(module, job.run_slice(module.params, lambda progress: run_trial(module.params["trial"], progress)))


if __name__ == "__main__":
    main()
