#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _serving
short_description: Read what a host's gateway and its fleet gateway find healthy now
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base import reservation
from ..module_utils._base.outcome import Answer, finish, outcome
from ..module_utils._gateway.serving import fleet_view, fleet_view_for, host_serving
from ..module_utils._service import configs


def main() -> None:
    options = {
        "leaving": {"type": "dict", "default": {}},
        "dismissed": {"type": "list", "elements": "str", "default": []},
    }
    module = AnsibleModule(options, supports_check_mode=True)
    leaving = module.params.pop("leaving")

    def work() -> Answer:
        record = configs.record_of(configs.linked(configs.CURRENT))
        fleet = fleet_view_for(leaving, module.params["dismissed"]) if leaving else fleet_view()
        return {
            "fleet": fleet,
            "reservation": reservation.current(),
            "own": host_serving(record, configs.read_states()),
        }

    finish(module, outcome(work))


if __name__ == "__main__":
    main()
