"""Tells credentials from the other values of a map."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .downloads import USERINFO

SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRETS?|PASSWORD|PASSWD|KEYS?|CREDENTIALS?|HEADERS)($|_)", re.IGNORECASE)


def credentials_in(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from credentials_in(item, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from credentials_in(item, name)
    elif isinstance(value, str) and value:
        yield from [value] if SECRET_NAME.search(name) else USERINFO.findall(value)
