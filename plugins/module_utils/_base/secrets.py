"""Tells credentials from the other values of a map."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from .downloads import USERINFO

SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRETS?|PASSWORD|PASSWD|KEYS?|CREDENTIALS?|HEADERS)($|_)", re.IGNORECASE)


def credentials_in(private: Mapping[str, object]) -> Iterator[str]:
    """Names count only at the top, where environment variables stand. Deeper down, "token" is a word of the trade."""
    for name, value in private.items():
        if isinstance(value, str) and value and SECRET_NAME.search(name):
            yield value
        else:
            yield from _passwords_of_urls(value)


def _passwords_of_urls(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from USERINFO.findall(value)
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _passwords_of_urls(item)
