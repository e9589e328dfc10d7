"""What a host needs to make an installation, and what a plan must not hold: our code, URLs and passwords."""

from __future__ import annotations

from pathlib import Path

from ....module_utils._contracts.install import Installation, Origin
from ....module_utils._install import container
from ..._bundle.sources import release_origin, wheel_origin
from ..._engines.registry import find_engine
from ..._settings.variables import Variables


def origin_of(wanted: Installation, variables: Variables) -> Origin:
    engine, install = find_engine(wanted["engine"]), variables.install
    made = engine.distribution(install.version)
    url, checksum = release_origin(made, variables)
    return {
        **wheel_origin(install, wanted["source"]),
        "release_url": url,
        "release_sha256": checksum,
        "version": made.version,
        "registry_username": install.registry_username,
        "registry_password": install.registry_password,
        "wheel": made.wheel,
        "build": made.build,
        "overlay": engine.overlay(wanted["has_disk_cache"], wanted["dtype"]),
        "self_test_env": engine.environment(made.version),
        "launcher": launcher_text(),
    }


def launcher_text() -> str:
    return Path(container.__file__).read_text(encoding="utf-8")
