"""A gateway's certificates and key labels, and how it differs from its record. No key or digest of one is returned."""

from __future__ import annotations

import re
import ssl
from collections.abc import Iterator
from contextlib import suppress
from socket import create_connection

from .._base import paths
from .._base.errors import OperatorError
from .._contracts.gateway import GatewayState, Listener
from .._contracts.reports import AuditedGateway
from .._gateway import files
from .._gateway.listener import reachable_address
from .._gateway.revocations import read_revoked
from .._system.haproxy import Haproxy

# The first two files hold private keys too, which this leaves on the host.
PEM = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
USES = {files.CERTIFICATE: "server", files.PEER_KEY: "peering", files.AUTHORITIES: "trusted authority"}
USES |= {files.PINNED: "trusted host", files.PEERS: "trusted peer"}


def read_gateway(name: str, state: GatewayState) -> tuple[AuditedGateway, list[str]]:
    """With its differences."""
    texts, listener = files.installed_files(name), state["listener"]
    certificates = {use: found for file, use in USES.items() if (found := PEM.findall(texts.get(file, "")))}
    changes = []
    # An empty text adds nothing to the stamp, and stands in for a script that was deleted.
    if files.stamped({files.REQUEST_SCRIPT: "", **texts})[files.STAMP] != texts.get(files.STAMP):
        changes.append(f"A file in {paths.ETC / name} was changed, added or removed.")
    served = _served_certificate(listener)
    if served and served not in map(_bare, certificates.get("server", [])[:1]):
        certificates["served"] = [f"-----BEGIN CERTIFICATE-----\n{served}\n-----END CERTIFICATE-----"]
        changes.append(f"The {name} shows another certificate than the one in its files.")
    keys = [(row[0], row[1]) for row in map(str.split, texts.get(files.KEYS, "").splitlines()) if row[1:]]
    changes += _key_differences(f"in the {name}'s file", keys, listener)
    try:
        if Haproxy(name).workers():
            loaded = list(Haproxy(name).map_entries(files.KEYS).items())
            changes += _key_differences(f"in the running {name}", loaded, listener)
            keys += loaded
    except OperatorError:
        changes.append(f"The {name} does not answer, so the keys that it has loaded are not known.")
    gateway: AuditedGateway = {
        "tls": listener["tls"],
        "certificates": certificates,
        "recorded_certificate": listener.get("certificate"),
        "key_labels": sorted({label for _digest, label in keys}),
        "revoked_keys": sorted(read_revoked(name).values(), key=lambda entry: (entry["date"], entry["label"])),
    }
    return gateway, changes


def _key_differences(where: str, keys: list[tuple[str, str]], listener: Listener) -> Iterator[str]:
    recorded = listener["key_ids"]
    for digest, label in keys:
        if label not in recorded or not digest.lower().startswith(recorded[label].lower()):
            yield f"The key {label} {where} is not in the record."
    for label in sorted(recorded.keys() - {label for _digest, label in keys}):
        yield f"The key {label} is missing {where}."


def _served_certificate(listener: Listener) -> str | None:
    """In base64. None unless it answers with TLS."""
    if listener["tls"]:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        address = reachable_address(listener["bind_address"], "127.0.0.1"), listener["port"]
        with suppress(OSError), create_connection(address, 5) as plain, context.wrap_socket(plain) as secure:
            return _bare(ssl.DER_cert_to_PEM_cert(secure.getpeercert(binary_form=True) or b""))
    return None


def _bare(pem: str) -> str:
    return "".join(pem.split("-----")[2].split())
