#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _runtime
short_description: Install one version of the engine beside the others
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""


from ..module_utils._base import job, paths
from ..module_utils._base.discreet_module import DiscreetModule
from ..module_utils._base.outcome import finish
from ..module_utils._contracts.install import Origin, Runtime
from ..module_utils._install.runtime import install_runtime


def main() -> None:
    module = DiscreetModule(
        {
            "runtime": {"type": "dict", "required": True},
            "origin": {"type": "dict", "required": True, "no_log": True},
            "download_env": {"type": "dict", "default": {}, "no_log": True},
            **job.ARGUMENTS,
        },
        supports_check_mode=True,
    )
    private = module.take_private_options()
    runtime: Runtime = module.params["runtime"]
    origin: Origin = private["origin"]
    if module.check_mode:
        module.exit_json(changed=not (paths.RUNTIMES / runtime["id"] / paths.COMPLETE).exists())
    finish(
        module,
        job.run_slice(
            module.params, lambda progress: install_runtime(runtime, origin, private["download_env"], progress)
        ),
    )


if __name__ == "__main__":
    main()
