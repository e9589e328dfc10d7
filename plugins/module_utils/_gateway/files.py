"""A gateway's folder on its host: reading it, having HAProxy check a new one, and replacing it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .._base import paths
from .._base.system import children, delete, file_diff, read_record, read_text, run, to_json, write_text
from .._contracts.deployment import Difference
from .._contracts.gateway import EXTRA_FILE, FORMAT_VERSION, GatewayState
from .._contracts.upgrade import upgrade_gateway
from .._system.names import follow_names
from .revocations import revocations_file

STATE = "gateway.json"
CONFIG, READER_CONFIG = "haproxy.cfg", "reader.cfg"
# HAProxy reports the description in these, which tells what it has loaded as opposed to what is on disk.
STAMP, READER_STAMP = "loaded.cfg", "reader-loaded.cfg"
REQUEST_SCRIPT = "request.lua"
NAMES, MODELS, SHARES = "names.json", "models.map", "shares.map"
KEYS, CERTIFICATE, AUTHORITIES = "keys.map", "tls.pem", "ca.pem"
# The certificate that the gateway has signed itself, and those of a fleet gateway's hosts.
OWN_CERTIFICATE, PINNED = "certificate.pem", "pinned.pem"
# What a fleet gateway shows its peers, with the key; and what they show.
PEER_KEY, PEERS = "peer.pem", "peers.pem"
KEEPALIVED = "keepalived.conf"
# Says whether a fleet gateway is sending its clients elsewhere. Only the copy in a running HAProxy ever says yes.
LEAVING = "leaving.map"
PRIVATE = (KEYS, CERTIFICATE, PEER_KEY)
# An operator's own HAProxy lines are in the last two, and may hold a password.
UNREADABLE = (*PRIVATE, CONFIG, EXTRA_FILE)
Files = Mapping[str, str]


def read_state(name: str) -> GatewayState | None:
    stored = read_record(paths.ETC / name / STATE, FORMAT_VERSION)
    return upgrade_gateway(stored) if stored else None


def members_digest(state: GatewayState | None) -> str:
    return paths.fingerprint([to_json(state.get("members") if state else None)])


def read_file(name: str, file: str) -> str:
    return read_text(paths.ETC / name / file) or ""


def own_certificate(name: str) -> str:
    return read_file(name, OWN_CERTIFICATE) if (paths.ETC / name / CERTIFICATE).exists() else ""


def installed_files(name: str) -> dict[str, str]:
    return {path.name: read_text(path) or "" for path in children(paths.ETC / name) if not path.name.startswith(".")}


def routed_hosts() -> list[str]:
    """The servers of the fleet gateway's own backends."""
    backends = re.findall(r"^backend model-.*\n(?:[ \t#].*\n|\n)*", read_file(paths.FLEET_GATEWAY, CONFIG), re.M)
    return sorted({server for text in backends for server in re.findall(r"^ +server (\S+)", text, re.M)})


def completed(name: str, files: Mapping[str, str | None], before: Files, restored: Collection[str]) -> dict[str, str]:
    """With what only the host knows."""
    wanted = {file: before.get(file, "") if text is None else text for file, text in files.items()}
    wanted |= revocations_file(name, before.get(KEYS, ""), wanted[KEYS], restored)
    wanted[CONFIG], findings = follow_names(wanted[CONFIG], before.get(NAMES))
    return stamped({**wanted, NAMES: findings} if findings else wanted)


def stamped(files: Files) -> dict[str, str]:
    own = {file: text for file, text in sorted(files.items()) if file not in (STATE, STAMP, READER_STAMP)}
    stamps = {STAMP: list(own.values())}
    # The reader is reloaded only for its own files, since an old worker's buffers double its memory for a while.
    stamps |= {READER_STAMP: [own[READER_CONFIG], own[REQUEST_SCRIPT]]} if READER_CONFIG in own else {}
    return {
        **files,
        **{file: f"global\n    description {paths.fingerprint(texts)[:16]}\n" for file, texts in stamps.items()},
    }


def fingerprint_in(files: Files, stamp: str) -> str:
    return "".join(files.get(stamp, "").split()[-1:])


def differences(folder: Path, before: Mapping[str, str | None], after: Files) -> list[Difference]:
    changed = (file for file in sorted({*before, *after}) if before.get(file) != after.get(file))
    return [
        {"prepared": f"{folder / file} changes; its content is secret."}
        if file in PRIVATE
        else file_diff(folder / file, before.get(file), after.get(file))
        for file in changed
        if file not in (STATE, STAMP, READER_STAMP)
    ]


def write(folder: Path, files: Files) -> None:
    for file, text in files.items():
        write_text(folder / file, text, 0o640 if file in UNREADABLE else 0o644, paths.GATEWAY_USER)
    for path in children(folder):
        if path.name not in files:
            delete(path)


@contextmanager
def accepted_draft(name: str, files: Files) -> Iterator[Path]:
    """A folder with these files, once HAProxy has found no fault in them."""
    draft = paths.ETC / f".{name}.new"
    try:
        write(draft, files)
        for config in files.keys() & {CONFIG, READER_CONFIG}:
            run(["haproxy", "-c", "-f", draft / config], "HAProxy rejects the new configuration, so it was not loaded.")
        yield draft
    finally:
        delete(draft)
