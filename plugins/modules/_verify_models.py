#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _verify_models
short_description: Hold the downloaded models to their checksums, and note the files that fail
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base import job
from ..module_utils._base.outcome import finish
from ..module_utils._service.models import verify_downloads


def main() -> None:
    module = AnsibleModule(job.ARGUMENTS)
    finish(
        module, job.run_slice(module.params, lambda progress: {"notes": verify_downloads(progress)}, is_change=False)
    )


if __name__ == "__main__":
    main()
