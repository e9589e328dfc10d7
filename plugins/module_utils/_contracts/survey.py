"""What is installed and free on a host: all that the controller learns of it besides its hardware."""

from __future__ import annotations

from typing import TypedDict

from .gateway import GatewayState, Revocations, Serving
from .model import AdapterInfo, ModelInfo
from .record import Event, LastChange, Record, States


class Platform(TypedDict):
    name: str
    family: str | None
    python: str
    own_python: bool
    # What an engine needs on the host itself, and what one in an image does.
    packages: list[str]
    image_packages: list[str]


class Disk(TypedDict):
    path: str
    device: int
    free: int
    size: int


class OwnAddress(TypedDict):
    interface: str
    address: str
    prefix: int


class ListeningSocket(TypedDict):
    address: str
    port: int
    # The user of ours that holds it.
    ours: str | None


class Failure(TypedDict):
    code: str
    text: str


class ModelAnswer(TypedDict, total=False):
    """Either the model or the error."""

    model: ModelInfo
    error: Failure
    # Why the engines' user could not read it.
    problem: str | None


class AdapterAnswer(TypedDict, total=False):
    """Either the adapter or the error."""

    adapter: AdapterInfo
    error: Failure


class InstalledReplica(TypedDict):
    # The fingerprint of the files that it was started with.
    running: str | None
    files: dict[str, str | None]


class Survey(TypedDict):
    platform: Platform
    os_version: str
    glibc: str | None
    systemd: bool
    selinux: bool
    selinux_checksum: str | None
    needrestart_rule: str | None
    noexec: list[str]
    fapolicyd_blocks: bool
    missing_packages: list[str]
    missing_gateway_packages: list[str]
    users: list[str]
    disks: dict[str, Disk]
    listeners: list[ListeningSocket]
    # The runtimes and overlays that are whole.
    runtimes: list[str]
    # An engine's wheel or archive that one of those came from -> its checksum.
    checksums: dict[str, str]
    # Folder -> file -> its size, partial downloads included.
    models: dict[str, dict[str, int]]
    folders: dict[str, ModelAnswer]
    adapter_folders: dict[str, AdapterAnswer]
    # Each program in vllm_existing_path -> why the engines could not run it.
    existing_problems: dict[str, str | None]
    links: dict[str, str | None]
    record: Record | None
    intact: list[str]
    records: dict[str, Record | None]
    last_change: LastChange | None
    history: list[Event]
    states: States
    instances: dict[str, InstalledReplica]
    helpers: dict[str, str | None]
    gateways: dict[str, GatewayState | None]
    # Both by gateway. A certificate that it has signed itself is empty if it has none, or has lost the key.
    revoked: dict[str, Revocations]
    own_certificates: dict[str, str]
    # The servers in a fleet gateway's haproxy.cfg, and the authorities that it trusts.
    routed: list[str]
    gateway_ca: str
    # What a fleet gateway needs for its peers. The addresses of the default route's interface come first.
    addresses: list[OwnAddress]
    has_peer_key: bool
    missing_floating_packages: list[str]
    # Whether another run is at work on the host, so that a replica which is down may be about to serve again.
    is_busy: bool
    serving: Serving
    memory_bytes: int | None
    # Model files that failed their checksum -> whether they have been fetched again since.
    damaged: dict[str, bool]
