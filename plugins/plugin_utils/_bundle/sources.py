"""Chooses between an engine's wheel and its image, for a host and for a bundle alike."""

from __future__ import annotations

from ...module_utils._contracts.install import InstallSource, Wheel, WheelOrigin
from .._engines.hosting import Distribution
from .._engines.registry import find_engine
from .._settings.variables import Install, Variables


def published_source(made: Distribution, install: Install, glibc: str | None) -> InstallSource:
    return "image" if install.install_source == "image" or (made.wheel and is_too_old(glibc, made.wheel)) else "release"


def is_named(reference: str, name: str) -> bool:
    """Whether an operator who writes ``name`` means that image, whose reference ends in its digest."""
    tagged, _, digest = reference.partition("@")
    return name == tagged or name.endswith(f"@{digest}")


def is_too_old(glibc: str | None, wheel: Wheel) -> bool:
    def numbers(version: str) -> list[int]:
        return [int(part) for part in version.split(".")[:2] if part.isdigit()]

    return numbers(glibc or "") < numbers(wheel["glibc"])


def distributions_of(variables: Variables) -> list[Distribution]:
    engines = (find_engine(variables.service_settings(name).engine) for name in variables.choices)
    return [engine.distribution(variables.install.version) for engine in engines]


def release_origin(made: Distribution, variables: Variables) -> tuple[str, str | None]:
    """The URL and the checksum. Where any service of the host runs from a wheel, the operator's checksum is of that."""
    install = variables.install
    is_of_another = not made.wheel and any(other.wheel for other in distributions_of(variables))
    url = made.release_url if install.release_url == Install().release_url else install.release_url
    return url, None if is_of_another else install.release_sha256


def wheel_origin(install: Install, source: InstallSource) -> WheelOrigin:
    return {
        "release_url": install.release_url,
        "release_sha256": install.release_sha256,
        "torch_index_url": install.torch_index_url,
        "packages": install.pip_packages if source == "pip" else [],
        "extra_packages": install.extra_packages,
    }
