#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _tune
short_description: Search for a service's fastest settings, on the host itself
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

import time

from ..module_utils._base import job
from ..module_utils._base.discreet_module import DiscreetModule
from ..module_utils._base.outcome import Answer, finish
from ..module_utils._load.trials import Tuner
from ..module_utils._service import configs
from ..module_utils._service.rollout import Rollout


def main() -> None:
    module = DiscreetModule(
        {
            "service": {"type": "str", "required": True},
            "goal": {"type": "str", "choices": ["throughput", "latency"], "required": True},
            "axes": {"type": "list", "elements": "list", "required": True},
            "candidates": {"type": "dict", "no_log": True},
            "targets": {"type": "dict", "default": {}},
            "seconds": {"type": "int", "required": True},
            "drain_timeout": {"type": "int", "required": True},
            "start_timeout": {"type": "int", "required": True},
            **job.ARGUMENTS,
        },
    )
    params = module.params
    candidates = module.take_private_options()["candidates"]

    def work(progress: job.Progress) -> Answer:
        rollout = Rollout({}, {}, params["drain_timeout"], params["start_timeout"], progress)
        tuner = Tuner(candidates, params["goal"], params["targets"], rollout, time.monotonic() + params["seconds"])
        return tuner.tune(configs.current_record(params["service"]), params["service"], params["axes"])

    finish(module, job.run_slice(params, work, is_change=False))


if __name__ == "__main__":
    main()
