#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _gateway_check
short_description: Find what is wrong with a gateway's files, without installing them
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""


from ..module_utils._base.discreet_module import DiscreetModule
from ..module_utils._gateway.files import AUTHORITIES, CONFIG
from ..module_utils._service.gateway_proof import newly_distrusted
from ..module_utils._system.haproxy_check import complaints_about


def main() -> None:
    module = DiscreetModule(
        {
            "files": {"type": "dict", "required": True, "no_log": True},
            # Host -> the way to it, for those whose certificates must pass the new authorities.
            "routes": {"type": "dict", "default": {}},
        },
        supports_check_mode=True,
    )
    files, haproxy = module.take_private_options()["files"], module.get_bin_path("haproxy")
    module.exit_json(
        changed=False,
        complaints=complaints_about(haproxy, CONFIG, files) if haproxy else [],
        distrusted=newly_distrusted(module.params.pop("routes"), files[AUTHORITIES]),
    )


if __name__ == "__main__":
    main()
