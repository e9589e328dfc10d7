"""The operating system of a host or of an image, and its packages."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .._base.system import attempt, read_text
from .._contracts.reports import System, SystemPackage

# Those that stand between a client and an engine.
VERIFIED = ("haproxy", "keepalived", "podman", "crun", "conmon")
RPM_FORMAT = "%{NAME}\t%|EPOCH?{%{EPOCH}:}:{}|%{VERSION}-%{RELEASE}\t%{ARCH}\t%{SOURCERPM}\n"


def read_system(root: Path) -> System:
    """An image's packages are listed only if they are in Debian's format, which is plain text."""
    # In an image, a link would lead to the host's file.
    files = (path for path in (root / "etc/os-release", root / "usr/lib/os-release") if not path.is_symlink())
    release = dict(re.findall(r'^(\w+)="?([^"\n]*)', next(filter(None, map(read_text, files)), ""), re.MULTILINE))
    status, packages = read_text(root / "var/lib/dpkg/status"), []
    if status:
        packages = list(_deb_packages(status))
    elif root == Path("/"):
        rows = (line.split("\t") for line in attempt(["rpm", "--query", "--all", "--qf", RPM_FORMAT])[1].splitlines())
        packages = [
            SystemPackage(name=row[0], version=row[1], arch=row[2], source=row[3]) for row in rows if len(row) == 4
        ]
    return {
        "name": release.get("ID", "linux"),
        "version": release.get("VERSION_ID", ""),
        "format": "deb" if status else "rpm",
        "packages": sorted(packages, key=lambda package: (package["name"], package["version"], package["arch"])),
    }


def _deb_packages(status: str) -> Iterator[SystemPackage]:
    for paragraph in status.split("\n\n"):
        fields = dict(re.findall(r"^(\w+): (\S.*)", paragraph, re.MULTILINE))
        if fields.get("Status", "not-installed").split()[-1] not in ("not-installed", "config-files"):
            name, version, arch = (fields.get(key, "") for key in ("Package", "Version", "Architecture"))
            yield {"name": name, "version": version, "arch": arch, "source": fields.get("Source", name).split()[0]}


def changed_programs(system: System) -> Iterator[str]:
    """By the package manager's own checksums. A file that it marks with c is a setting, and ours lie elsewhere."""
    verify = ["dpkg", "--verify"] if system["format"] == "deb" else ["rpm", "--verify", "--noscripts", "--nodeps"]
    for name in sorted({package["name"] for package in system["packages"]}.intersection(VERIFIED)):
        for path in re.findall(r"^..5\S+ +(/.*)", attempt([*verify, name])[1], re.MULTILINE):
            yield f"A file of the system's package {name} was changed: {path}."
