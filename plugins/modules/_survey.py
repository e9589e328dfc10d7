#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: _survey
short_description: Read what is installed and free on a host
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = ""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base import paths
from ..module_utils._base.outcome import finish, outcome
from ..module_utils._service.survey import survey


def main() -> None:
    module = AnsibleModule(
        {
            "models": {"type": "list", "elements": "raw", "default": []},
            "adapters": {"type": "list", "elements": "raw", "default": []},
            "models_dir": {"type": "path"},
            "existing_path": {"type": "str"},
            "disk_cache_dirs": {"type": "list", "elements": "raw", "default": []},
            "rollback_to": {"type": "str"},
        },
        supports_check_mode=True,
    )
    params = module.params
    models_dir = Path(params["models_dir"] or paths.MODELS)
    programs = sorted(Path(params["existing_path"]).glob("bin/*")) if params["existing_path"] else []
    caches = list(map(str, params["disk_cache_dirs"]))
    finish(
        module,
        outcome(
            lambda: survey(params["models"], params["adapters"], models_dir, programs, params["rollback_to"], caches)
        ),
    )


if __name__ == "__main__":
    main()
