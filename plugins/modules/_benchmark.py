#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _benchmark
short_description: Measure a deployed service under load, or record its capacity
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

import time

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base import job
from ..module_utils._base.outcome import Answer, finish
from ..module_utils._host.measured import keep_benchmark
from ..module_utils._load.benchmark import benchmark, undisturbed_levels
from ..module_utils._load.capacity import record_capacity
from ..module_utils._service import configs
from ..module_utils._service.rollout import Rollout
from ..module_utils._system.endpoint import Endpoint


def main() -> None:
    module = AnsibleModule(
        {
            "mode": {"type": "str", "choices": ["load", "capacity"], "required": True},
            "service": {"type": "str", "required": True},
            "url": {"type": "str", "required": True},
            "api_key": {"type": "str", "no_log": True},
            "levels": {"type": "list", "elements": "int", "default": []},
            "targets": {"type": "dict", "default": {}},
            "drain_timeout": {"type": "int", "required": True},
            "start_timeout": {"type": "int", "required": True},
            "conditions": {"type": "dict"},
            **job.ARGUMENTS,
        },
        required_if=[("job_started", False, ["conditions"])],
    )
    params = module.params

    def work(progress: job.Progress) -> Answer:
        record, name = configs.current_record(params["service"]), params["service"]
        gateway = Endpoint(params["url"], params["api_key"], validate_certs=False)
        # An earlier run's prompts may still be in the prefix cache.
        seed = int(time.time())
        if params["mode"] == "load":
            result = benchmark(record, name, gateway, params["levels"], params["targets"], seed, progress)
            if levels := undisturbed_levels(record["plan"]["services"][name], result["loads"]):
                keep_benchmark(params["conditions"], levels)
            return result
        rollout = Rollout({}, {}, params["drain_timeout"], params["start_timeout"], progress)
        return record_capacity(record, name, gateway, seed, rollout)

    finish(module, job.run_slice(params, work, is_change=False))


if __name__ == "__main__":
    main()
