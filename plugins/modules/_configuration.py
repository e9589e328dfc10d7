#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _configuration
short_description: Store a configuration in a folder named by its hash
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""


from ..module_utils._base import paths
from ..module_utils._base.discreet_module import DiscreetModule
from ..module_utils._base.outcome import Answer, finish, outcome
from ..module_utils._contracts.record import Record
from ..module_utils._service import configs, models
from ..module_utils._system.unit_check import verify_units


def main() -> None:
    module = DiscreetModule(
        {
            "id": {"type": "str", "required": True},
            "record": {"type": "dict", "required": True},
            "files": {"type": "dict", "required": True, "no_log": True},
            "verify_units": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    config: str = module.params["id"]
    record: Record = module.params["record"]
    files: dict[str, str] = module.take_private_options()["files"]

    def store() -> Answer:
        changed = not configs.is_intact(config)
        if changed and module.params["verify_units"]:
            new = [name for name in record["fingerprints"] if f"{name}.service" in files]
            verify_units({paths.engine_unit(name): files[f"{name}.service"] for name in new})
        if changed and not module.check_mode:
            configs.store(config, record, files)
            # Hours may pass before this host's turn to restart, and other hosts prune meanwhile.
            models.claim_downloads(record)
        return {"changed": changed}

    finish(module, outcome(store))


if __name__ == "__main__":
    main()
