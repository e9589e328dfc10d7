"""Keeps secrets out of a module's answer without garbling the rest of it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._contracts.raw import RawJson
from .downloads import USERINFO

if TYPE_CHECKING:
    from ansible.module_utils.basic import AnsibleModule

SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRETS?|PASSWORD|PASSWD|KEYS?|CREDENTIALS?|HEADERS)($|_)", re.IGNORECASE)


def take_private_options(module: AnsibleModule) -> RawJson:
    """Move the no_log options out of the parameters that a module echoes, and go on masking only their credentials.

    Ansible blanks each no_log value wherever it shows in a result, and a proxy setting may be as short as "1".
    """
    private = {name: module.params.pop(name) for name, spec in module.argument_spec.items() if spec.get("no_log")}
    module.no_log_values.clear()
    module.no_log_values.update(_credentials("", private))
    return private


def _credentials(name: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _credentials(str(key), item)
    elif isinstance(value, list):
        for item in value:
            yield from _credentials(name, item)
    elif isinstance(value, str) and value:
        yield from [value] if SECRET_NAME.search(name) else USERINFO.findall(value)
