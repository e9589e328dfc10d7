"""What a host is told to install, and a bundle's manifest.json."""

from __future__ import annotations

from typing import Literal, TypedDict

from .interface import LogPatterns
from .model import AdapterInfo, File, ModelInfo

BUNDLE_FORMAT_VERSION = 1
CONTENTS_FORMAT_VERSION = 1
DAMAGE_FORMAT_VERSION = 1
FETCHED_FORMAT_VERSION = 1
InstallSource = Literal["auto", "release", "image", "bundle", "pip", "existing"]
Kind = Literal["venv", "archive", "image"]


class Installed(TypedDict):
    """An installation, by the names of its two folders.

    The runtime is the engine as its maker publishes it. The overlay holds our own code, and the packages that we add.
    It has a name of its own, so that a change to it leaves the runtime as it is.
    """

    kind: Kind
    runtime: str
    overlay: str


class Upload(TypedDict):
    """Files of a bundle, which the runtime or the overlay of that ``name`` is made from."""

    name: str
    # On the controller.
    folder: str
    files: list[File]


class Installation(Installed):
    """What a host is to install for a service. It holds no secret."""

    engine: str
    has_disk_cache: bool
    # That of the service, which the self-test uses too.
    dtype: str
    # For messages, such as "vLLM 0.32.0"; and where it comes from, and why.
    title: str
    reason: str
    source: InstallSource
    python: str
    own_python: bool
    existing_path: str | None
    # Its path below the release's URL.
    archive: str | None
    # What the fleet's checksums call that archive or the wheel, if the host is to download it.
    release: str | None
    # REPOSITORY:TAG@DIGEST, or REPOSITORY@DIGEST.
    image: str | None
    uploads: list[Upload]


class Wheel(TypedDict):
    """An engine's official wheel."""

    package: str
    # Below the release's URL. The name holds the placeholders ${glibc}, as in 2_39, and ${arch}.
    release_folder: str
    name: str
    # The oldest that it runs on.
    glibc: str
    constraints: str
    excludes: str
    # What a mirror of PyTorch's index must have.
    torch_packages: list[str]
    # Patterns, within the virtual environment, of libraries to load before all others.
    bundled_tcmalloc: str
    other_preloads: list[str]


class Overlay(TypedDict):
    # What a bundle calls its requirements, and what messages call it.
    key: str
    title: str
    # Exact versions. What they depend on is not installed, so that the runtime's own versions stay.
    requirements: list[str]
    # The same as a file, with their hashes.
    hashed_requirements: str
    # Path -> text of our own code.
    code: dict[str, str]
    # The file among those that builds the rest into the folder that it is given. With none, they are used as they are.
    builder: str | None
    # Each is arguments for Python, which exits with 0 if the engine can serve. It may print "self-test " and a
    # SelfTestReport on one line. A line that starts with "self-test-note " is for the operator.
    self_tests: list[list[str]]
    logs: LogPatterns


class WheelOrigin(TypedDict):
    """Where an engine's Python packages come from. These URLs may hold passwords."""

    release_url: str
    release_sha256: str | None
    torch_index_url: str | None
    # The operator's own, in place of the official wheel.
    packages: list[str]
    # Installed beside the engine, with what they depend on.
    extra_packages: list[str]


class Origin(WheelOrigin):
    version: str
    registry_username: str | None
    registry_password: str | None
    wheel: Wheel | None
    # As in a Distribution.
    build: list[list[str]]
    overlay: Overlay
    self_test_env: dict[str, str]
    # The text of container.py.
    launcher: str


class SelfTestReport(TypedDict):
    version: str
    # Whether it is a build for CPUs.
    cpu: bool


class Trial(TypedDict):
    """A program of the installation's that must accept a service's settings. It prints "trial " and a TrialReport."""

    service: str
    installed: Installed
    # For the installation's Python.
    env: dict[str, str]
    arguments: list[str]


class TrialReport(TypedDict):
    passed: bool
    # For the operator. It may be empty if the trial has passed.
    text: str


class BundledImage(TypedDict):
    # As in an Installation.
    reference: str
    # The version of its Python, if its labels say.
    python: str | None
    files: list[File]


class BundledAddon(TypedDict):
    requirements: list[str]
    wheels: list[File]


class _LaterPlatform(TypedDict, total=False):
    # The requirements of overlays, by their keys.
    addons: dict[str, BundledAddon]
    # With an image, the platform's wheels are those of vllm_extra_packages alone.
    image: BundledImage


class BundledPlatform(_LaterPlatform):
    recipe: str
    os_packages: list[str]
    wheels: list[File]


class BundledModel(TypedDict):
    asked_as: str | None
    model: ModelInfo


class BundledAdapter(TypedDict):
    asked_as: str | None
    model: AdapterInfo


class _LaterManifest(TypedDict, total=False):
    adapters: list[BundledAdapter]
    # The archives that hosts build, by their names.
    sources: dict[str, File]


class Manifest(_LaterManifest):
    format_version: int
    version: str
    platforms: dict[str, BundledPlatform]
    models: list[BundledModel]


class FetchedFiles(TypedDict):
    """fetched.json, in a downloaded model."""

    format_version: int
    files: list[str]


class DamageRecord(TypedDict):
    """damaged.json."""

    format_version: int
    # The path of a model file that failed its checksum -> its inode and time of change then.
    files: dict[str, str]


class Package(TypedDict):
    name: str
    version: str
    license: str | None


class Contents(TypedDict):
    """contents.json, in a runtime or an overlay: what it held when it was made. Paths start from that folder."""

    format_version: int
    # By the path of each one's metadata.
    packages: dict[str, Package]
    # That path, or "" for the files of no package -> a file's path -> its SHA-256, or where a link leads.
    files: dict[str, dict[str, str]]
    # As podman knows it.
    image_id: str | None
