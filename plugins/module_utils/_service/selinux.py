"""The collection's SELinux policy module."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from . import paths
from .system import attempt, read_text, run

MODULE = "cpuserve"


def is_enabled() -> bool:
    return Path("/sys/fs/selinux/enforce").exists()


def installed_checksum() -> str | None:
    """The SHA-256 of the module's text, from the policy store itself. Only root can read that."""
    listing = attempt(["semodule", "--list-modules", "--checksum"])[1] if is_enabled() else ""
    found = re.search(rf"^{MODULE}\s+sha256:(\w+)", listing, re.MULTILINE)
    return found[1] if found else None


def install_module(text: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, f"{MODULE}.cil")
        source.write_text(text, encoding="utf-8")
        run(["semodule", f"--install={source}"], f"SELinux does not accept the policy module {MODULE}.")
    # systemd labels a service's folder when it starts the service, and some may be running.
    folders = [f"{paths.RUN}-{name}" for name in (*paths.GATEWAYS, "exporter")]
    run(["restorecon", "-R", "-i", *folders], "The gateways' sockets could not be labelled.")


def remove_module() -> None:
    run(["semodule", f"--remove={MODULE}"], f"The SELinux policy module {MODULE} could not be removed.")


def missed_its_domain(pid: str) -> bool:
    """Whether a service began before the module let it leave systemd's own domain."""
    context = read_text(Path("/proc", pid, "attr/current")) or ""
    return ":init_t:" in context and installed_checksum() is not None
