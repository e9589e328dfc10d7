"""Upgrades the operating system's packages with apt or dnf, and tells whether the host needs a reboot."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import time
from pathlib import Path

from .._base.downloads import without_credentials
from .._base.errors import OperatorError
from .._base.system import SEARCH_PATH, attempt, run

APT = ("apt-get", "--quiet", "--yes", "--option=DPkg::Lock::Timeout=600")
# A new kernel is a new package. Nothing is removed, and a configuration file that was edited is kept.
KEEP_EDITS = ("--force-confdef", "--force-confold")
APT_UPGRADE = ("upgrade", "--with-new-pkgs", *(f"--option=DPkg::Options::={option}" for option in KEEP_EDITS))
DNF = ("dnf", "--quiet", "--assumeyes")
DNF_HAS_UPGRADES = 100
REBOOT_FLAG, KERNELS = Path("/run/reboot-required"), Path("/boot")
UNREADABLE = "The package lists could not be refreshed. Correct the host's repositories, or its way to them."


def available(check_mode: bool) -> list[str]:
    """The names of the packages that an upgrade would bring. In check mode, the host's own lists stay as they are."""
    with tempfile.TemporaryDirectory() as scratch:
        if _has_apt():
            elsewhere = (f"Dir::State::Lists={scratch}", "Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache=")
            apt = (*APT, *(f"--option={option}" for option in elsewhere if check_mode))
            # Or a repository that is down would only be a warning, and the host would look up to date.
            run([*apt, "update", "--error-on=any"], UNREADABLE, _environment())
            output = run([*apt, "--simulate", *APT_UPGRADE], "apt cannot work out an upgrade.", _environment())
            return sorted(re.findall(r"^Inst (\S+)", output, re.MULTILINE))
        options = ["--refresh", *[f"--setopt=cachedir={scratch}"] * check_mode]
        status, output = attempt([*DNF, *options, "check-update"], _environment())
    if status not in (0, DNF_HAS_UPGRADES):
        raise OperatorError(UNREADABLE, output=without_credentials(output).splitlines()[-5:])
    return sorted(set(re.findall(r"^(\S+)\.\w+\s+\S*\d\S*-\S+\s+\S+ *$", output, re.MULTILINE))) if status else []


def download() -> None:
    command = [*APT, "--download-only", *APT_UPGRADE] if _has_apt() else [*DNF, "--downloadonly", "upgrade"]
    run(command, "The packages could not be downloaded.", _environment())


def install() -> None:
    if _has_apt():
        # apt refuses to work after an upgrade that was cut short. It also reports whatever this could not mend.
        attempt(["dpkg", *KEEP_EDITS, "--configure", "--pending"], _environment())
    run([*APT, *APT_UPGRADE] if _has_apt() else [*DNF, "upgrade"], "The upgrade failed.", _environment())


def needs_reboot() -> bool:
    """Debian sets its flag for a new kernel only if unattended-upgrades is installed, so the kernels are looked at."""
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    if REBOOT_FLAG.exists() or any(kernel.lstat().st_ctime > booted for kernel in KERNELS.glob("vmlinuz-*")):
        return True
    # Its exit status is 1 also where the plugin is missing.
    return not _has_apt() and "Reboot is required" in attempt(["dnf", "needs-restarting", "--reboothint"])[1]


def _has_apt() -> bool:
    return bool(shutil.which("apt-get", path=SEARCH_PATH))


def _environment() -> dict[str, str]:
    proxies = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    return {**proxies, "DEBIAN_FRONTEND": "noninteractive"}
