"""What every kind of runtime can do. Each has a folder of its own, beside those that are in use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from .._base import paths
from .._base.job import Progress
from .._base.system import delete, run, write_text
from .._contracts.install import Installation, Origin
from .engine_python import Python
from .uv import ensure_uv

SYSTEM_PYTHON = "/usr/bin/python3"
# In a runtime's folder: the variables that its programs need, which only the host can work out.
ENVIRONMENT = "runtime.env"
# Beside it: the checksum and the name of the wheel or archive that it came from.
CHECKSUM = "release.sha256"


@dataclass(frozen=True)
class Order:
    """One installation that is being made."""

    wanted: Installation
    origin: Origin
    # For downloads.
    env: dict[str, str]
    # Only root can enter it.
    scratch: Path
    progress: Progress

    def uploads(self, name: str) -> Path | None:
        """With a bundle, the folder of the files that the runtime or overlay of that name is made from."""
        return paths.uploads(name) if self.wanted["source"] == "bundle" else None


@dataclass(frozen=True)
class Runtime(ABC):
    folder: Path

    @abstractmethod
    def stage(self, order: Order) -> dict[str, str]:
        """Fill the folder, and return the variables that its programs need."""

    @abstractmethod
    def program(self, name: str) -> str:
        """How a command names one of its programs, such as python."""

    def mounted(self) -> AbstractContextManager[dict[str, Path]]:
        """Makes readable what it has outside its folder: a name for each part -> where that lies meanwhile."""
        return nullcontext({})

    def image_id(self) -> str | None:
        return None

    def launcher(self, _overlay: Path, *_options: str) -> list[str]:
        """The words that go before such a command. If there are any, root runs them."""
        return []

    def environment(self) -> dict[str, str]:
        return dict(line.split("=", 1) for line in (self.folder / ENVIRONMENT).read_text().splitlines())

    def add_packages(self, order: Order, _python: Python, target: Path) -> None:
        """Put the overlay's requirements in ``target``."""
        overlay, wheels = order.origin["overlay"], order.uploads(order.wanted["overlay"])
        if not overlay["requirements"]:
            return
        source = ["--offline", "--no-index", f"--find-links={wheels}"] if wheels else []
        command: list[str | Path] = [ensure_uv(paths.TOOLS, order.env, SYSTEM_PYTHON), "pip", "install", "--no-deps"]
        command += [f"--python={self.program('python')}", f"--target={target}", "--compile-bytecode"]
        write_text(order.scratch / "overlay.txt", overlay["hashed_requirements"])
        run(
            [*command, "--only-binary=:all:", *source, f"--requirements={order.scratch / 'overlay.txt'}"],
            f"uv could not install {overlay['title']}; its output follows.",
            {**order.env, "UV_CACHE_DIR": str(order.scratch / "cache")},
        )

    def is_whole(self) -> bool:
        return (self.folder / paths.COMPLETE).exists()

    def remove(self) -> None:
        delete(self.folder)
