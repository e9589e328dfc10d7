#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _gateway
short_description: Check, load and prove a gateway's configuration, or else undo it
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""


from ..module_utils._base import job
from ..module_utils._base.discreet_module import DiscreetModule
from ..module_utils._base.outcome import Answer, finish, outcome
from ..module_utils._gateway.change import GatewayChange
from ..module_utils._gateway.rotation import Rotation
from ..module_utils._service.gateway_proof import GatewayProver, set_up


def main() -> None:
    module = DiscreetModule(
        {
            "installation": {"type": "dict", "required": True, "no_log": True},
            "api_key": {"type": "str", "no_log": True},
            "drain_timeout": {"type": "int", "default": 0},
            "answer_timeout": {"type": "int", "default": 1800},
            **job.ARGUMENTS,
        },
        supports_check_mode=True,
    )
    params, private = module.params, module.take_private_options()
    wanted = private["installation"]

    def work(progress: job.Progress = lambda _text: None) -> Answer:
        change = GatewayChange(wanted["name"], Rotation(params["drain_timeout"], progress), module.check_mode)
        prover = GatewayProver(wanted["name"], wanted["proofs"], private["api_key"], params["answer_timeout"], progress)
        return set_up(wanted, change, prover)

    # A reload forgets which replicas are out of rotation, so it takes the lock that a rollout holds.
    finish(module, outcome(work) if module.check_mode else job.run_slice(params, work))


if __name__ == "__main__":
    main()
