"""A runtime that is a program: unpacked, built from source, or there already. It uses the host's Python."""

from __future__ import annotations

import http.client
import os
import pwd
import shutil
from collections.abc import Mapping
from pathlib import Path

from .._base import paths
from .._base.errors import OperatorError
from .._base.system import OUTPUT_LINES, delete, make_folder, run
from .._host.facts import read_host
from .engine_python import Python
from .model_files import checksum
from .requirements import HELD_TO, release_file
from .runtime import SYSTEM_PYTHON, Order, Runtime

MEMORY_FOR_A_JOB = 4 << 30
# Enough for a few RISC-V cores.
BUILD_SECONDS = 4 * 3600


class Archive(Runtime):
    @property
    def unpacked(self) -> Path:
        return self.folder / "program"

    def stage(self, order: Order) -> dict[str, str]:
        if order.wanted["existing_path"]:
            self.unpacked.symlink_to(order.wanted["existing_path"])
        else:
            self._unpack(order, str(order.wanted["archive"]))
        return {"CPUSERVE_PROGRAM": str(self.unpacked)}

    def program(self, name: str) -> str:
        return SYSTEM_PYTHON if name == "python" else f"{self.unpacked}/bin/{name}"

    def _unpack(self, order: Order, name: str) -> None:
        # Not in the scratch folder, which lies in memory.
        archive, origin = (order.uploads(self.folder.name) or self.folder) / Path(name).name, order.origin
        if order.wanted["source"] != "bundle":
            order.progress(f"downloading {order.wanted['title']}")
            download_archive(origin["release_url"], name, archive, origin["release_sha256"], order.env)
        target = self.folder / "source" if origin["build"] else self.unpacked
        make_folder(target)
        options = ["--strip-components=1", "--no-same-owner"]
        run(["tar", "-xzf", archive, "-C", target, *options], f"{name} is not a whole archive. Run again.")
        archive.unlink()
        if origin["build"]:
            self._build(order, target)
            delete(target)

    def _build(self, order: Order, source: Path) -> None:
        """The engines' user builds it. An engine may be serving, so it gets cores last and is killed first."""
        order.progress(f"building {order.wanted['title']}")
        jobs = max(1, min(len(os.sched_getaffinity(0)), (read_host()["memory_bytes"] or 0) // MEMORY_FOR_A_JOB))
        env = {"CMAKE_BUILD_PARALLEL_LEVEL": str(jobs)}
        builder = Python(["nice", "choom", "--adjust=1000", "--"], env, pwd.getpwnam(paths.USER))
        with builder.home() as home:
            (home / "source").symlink_to(source)
            for command in order.origin["build"]:
                status, lines = builder.run_in(home, command, BUILD_SECONDS)
                if status:
                    text = f"{order.wanted['title']} could not be built; the output follows. No service was touched."
                    raise OperatorError(text, output=lines[-OUTPUT_LINES:])
            shutil.copytree(home / "bin", self.unpacked / "bin", symlinks=True)


def download_archive(release_url: str, name: str, target: Path, expected: str | None, env: Mapping[str, str]) -> str:
    """Returns its checksum."""
    with release_file(f"{release_url.rstrip('/')}/{name}", env) as response, target.open("wb") as file:
        shutil.copyfileobj(response, file)
        # http.client ends a download that breaks off as if it were whole.
        if getattr(response, "length", 0):
            raise http.client.IncompleteRead(b"")
    if expected not in (None, found := checksum(target)):
        raise OperatorError(f"{name} has the checksum {found}, and not {expected}. {HELD_TO}")
    return found
