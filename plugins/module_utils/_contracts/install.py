"""What a host is told to install, and a bundle's manifest.json."""

from __future__ import annotations

from typing import Literal, TypedDict

from .interface import LogPatterns
from .model import AdapterInfo, File, ModelInfo

BUNDLE_FORMAT_VERSION = 1
DAMAGE_FORMAT_VERSION = 1
InstallSource = Literal["release", "bundle", "pip", "existing"]


class Runtime(TypedDict):
    """One installation of the engine. It holds no secret."""

    id: str
    source: InstallSource
    version: str
    python: str
    own_python: bool
    existing_path: str | None
    # For the source bundle: the controller's folder, and the files in it.
    bundled_in: str | None
    wheels: list[File]


class Addon(TypedDict):
    """What some services need beside the runtime, or in its place. It has a folder of its own, and holds no secret."""

    id: str
    # The controller's name for its recipe, and what messages call it.
    recipe: str
    name: str
    # The installation whose Python it extends. With none, it runs on the host's own Python.
    runtime: str | None
    # A program that is not Python comes as an archive, by its path below the release's URL, or is there already.
    archive: str | None
    existing_path: str | None
    # For the source bundle: the controller's folder, and the files in it.
    bundled_in: str | None
    wheels: list[File]


class AddonOrigin(TypedDict):
    """Its URL may hold a password."""

    release_url: str
    release_sha256: str | None
    # Exact versions. What they depend on is not installed, so that the runtime's own versions stay.
    requirements: list[str]
    # Path -> text of our own code.
    code: dict[str, str]
    # Arguments for Python, which exits with 0 if the add-on can run.
    check: list[str]
    logs: LogPatterns


class EngineBuild(TypedDict):
    """What the installer and the self-test need to know of one version of an engine."""

    # What messages call it.
    name: str
    package: str
    # Below the release's URL. The wheel's name holds the placeholders ${glibc}, as in 2_34, and ${arch}.
    release_folder: str
    wheel_name: str
    # Patterns, within the virtual environment, of libraries to load before all others.
    bundled_tcmalloc: str
    other_preloads: list[str]
    # It prints "self-test " and a SelfTestReport on one line, and exits with 0 once it has answered a request.
    # A line that starts with "self-test-note " is for the operator.
    self_test_module: str
    logs: LogPatterns


class SelfTestReport(TypedDict):
    version: str
    # Whether it is a build for CPUs.
    cpu: bool


class Trial(TypedDict):
    """A program of the installation's that must accept a service's settings. It prints "trial " and a TrialReport."""

    service: str
    runtime: str
    # For the installation's Python.
    arguments: list[str]


class TrialReport(TypedDict):
    passed: bool
    # For the operator. It may be empty if the trial has passed.
    text: str


class Origin(TypedDict):
    """Where an installation comes from. These URLs may hold passwords."""

    release_url: str
    release_sha256: str | None
    torch_index_url: str | None
    packages: list[str]
    # Installed beside the engine, whatever its source.
    extra_packages: list[str]
    wheel_glibc: str
    constraints: str
    excludes: str
    # Added to the message when the installer fails.
    advice: str
    # Path -> text of the package that runs inside the engine.
    plugin: dict[str, str]
    build: EngineBuild


class Wanted(Origin):
    """All that is needed to work out an installation's packages, on a host or for a bundle."""

    source: InstallSource
    version: str


class BundledAddon(TypedDict):
    requirements: list[str]
    wheels: list[File]


class _LaterPlatform(TypedDict, total=False):
    # By recipe.
    addons: dict[str, BundledAddon]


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


class Manifest(_LaterManifest):
    format_version: int
    version: str
    platforms: dict[str, BundledPlatform]
    models: list[BundledModel]


class DamageRecord(TypedDict):
    """damaged.json."""

    format_version: int
    # The path of a model file that failed its checksum -> its inode and time of change then.
    files: dict[str, str]
