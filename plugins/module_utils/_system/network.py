"""The machine's own IP addresses."""

from __future__ import annotations

import json

from .._base.system import attempt
from .._contracts.survey import OwnAddress


def own_addresses() -> list[OwnAddress]:
    """Those of the default route's interface first. There are none without the command ip."""
    (status, links), (_status, routes) = (
        attempt(["ip", "-json", *words.split()]) for words in ("address show up scope global", "route show default")
    )
    if status:
        return []
    main = {route.get("dev") for route in json.loads(routes or "[]")}
    return [
        {"interface": link["ifname"], "address": entry["local"], "prefix": entry["prefixlen"]}
        for link in sorted(json.loads(links), key=lambda link: link.get("ifname") not in main)
        for entry in link.get("addr_info", ())
        if "local" in entry and not entry.get("temporary")
    ]
