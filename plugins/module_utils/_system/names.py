"""Has a fleet gateway follow its hosts' names in DNS, where DNS is what the machine itself goes by.

HAProxy's resolver knows neither /etc/hosts nor the search domains, and gives up a server whose name DNS denies.
So only the gateway's machine can tell which names to hand to it, and how to spell them.
"""

from __future__ import annotations

import ipaddress
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .._base.system import read_text, to_json
from .._contracts.gateway import NAMES_FORMAT_VERSION, NameFinding

HOSTS, RESOLV_CONF = Path("/etc/hosts"), Path("/etc/resolv.conf")
SERVER = re.compile(r"^( +server \S+ )([\w.-]+)(:\d+)", re.MULTILINE)
RESOLVERS = """
resolvers dns
    parse-resolv-conf
    timeout resolve 5s
    # While DNS fails, a host keeps its last address, and the health check decides.
    hold nx 20d
    hold other 20d
    hold refused 20d
    hold timeout 20d
"""
LOOKUPS_AT_ONCE = 16


def follow_names(config: str, earlier_findings: str | None) -> tuple[str, str | None]:
    """The configuration with its resolvers; and what was found, which changes whenever a reload is needed."""
    names = sorted({match[2] for match in SERVER.finditer(config) if not is_address(match[2])})
    if not names:
        return config, None
    earlier: dict[str, NameFinding] = json.loads(earlier_findings)["names"] if earlier_findings else {}
    with ThreadPoolExecutor(LOOKUPS_AT_ONCE) as pool:
        # A deploy while DNS is down must not stop the gateway from following a name.
        findings = {name: found or earlier.get(name, {}) for name, found in zip(names, pool.map(_look_up, names))}

    def server(match: re.Match[str]) -> str:
        found = findings.get(match[2], {})
        if "dns_name" not in found:
            return match[0]
        options = f"resolvers dns resolve-prefer {found['family']} resolve-opts allow-dup-ip"
        return f"{match[1]}{found['dns_name']}{match[3]} {options}"

    followed = SERVER.sub(server, config)
    return followed + (RESOLVERS if followed != config else ""), to_json(
        {"format_version": NAMES_FORMAT_VERSION, "names": findings}
    )


def _look_up(name: str) -> NameFinding | None:
    addresses = _addresses(name)
    if not addresses:
        return None
    if not _in_hosts_file(name):
        for spelling in (name.rstrip("."), *(f"{name}.{domain}" for domain in _search_domains())):
            # With a final dot, the name goes to DNS as it is written.
            if set(_addresses(f"{spelling}.")) & set(addresses):
                return {"dns_name": spelling, "family": "ipv6" if ":" in addresses[0] else "ipv4"}
    return {"addresses": sorted(addresses)}


def _addresses(name: str) -> list[str]:
    try:
        return [str(entry[4][0]) for entry in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []


def _in_hosts_file(name: str) -> bool:
    return name.lower() in re.sub("#.*", "", read_text(HOSTS) or "").lower().split()


def _search_domains() -> list[str]:
    lines = re.findall(r"^(?:search|domain)[ \t]+([^#;\n]*)", read_text(RESOLV_CONF) or "", re.MULTILINE)
    return re.findall(r"[\w-]+(?:\.[\w-]+)*", lines[-1]) if lines else []


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
