"""A runtime that is a virtual environment: one that uv builds from wheels, or the operator's own."""

from __future__ import annotations

from pathlib import Path
from typing import cast

from .._base import paths
from .._base.system import SEARCH_PATH, delete, release_page_cache, run
from .._contracts.install import Wheel
from .requirements import HELD_TO, resolver_arguments, this_host
from .runtime import SYSTEM_PYTHON, Order, Runtime
from .uv import ensure_uv

SYSTEM_TCMALLOC = ("usr/lib/*/libtcmalloc_minimal.so.4", "usr/lib64/libtcmalloc_minimal.so.4")


class Venv(Runtime):
    @property
    def venv(self) -> Path:
        return self.folder / "venv"

    def stage(self, order: Order) -> dict[str, str]:
        wheel = cast(Wheel, order.origin["wheel"])
        if order.wanted["existing_path"]:
            self.venv.symlink_to(order.wanted["existing_path"])
        else:
            self._build(order, wheel)
        libraries = preloads(self.venv, Path("/"), wheel)
        return {"LD_PRELOAD": ":".join(map(str, libraries)), "PATH": f"{self.venv}/bin:{SEARCH_PATH}"}

    def program(self, name: str) -> str:
        return f"{self.venv}/bin/{name}"

    def _build(self, order: Order, wheel: Wheel) -> None:
        wanted, env, wheels = order.wanted, order.env, order.uploads(self.folder.name)
        if wheels:
            bundled = (str(file) for file in sorted(wheels.glob("*.whl")) if not file.name.startswith("uv-"))
            arguments = ["--offline", "--no-index", "--no-deps", *bundled]
        else:
            requirements, options, index_env = resolver_arguments(wheel, order.origin, this_host(), env, order.scratch)
            arguments, env = [f"--requirements={requirements}", *options], {**index_env, **env}
        python = f"/usr/bin/python{wanted['python']}" if wanted["own_python"] else wanted["python"]
        order.progress("fetching uv")
        uv = ensure_uv(paths.TOOLS, env, python if wanted["own_python"] else SYSTEM_PYTHON, wheels)
        # The cache outlives a failed attempt, so the next one resumes. On this file system uv can link from it.
        cache = paths.OPT / "uv-cache"
        env = {**env, "UV_CACHE_DIR": str(cache), "UV_PYTHON_INSTALL_DIR": str(paths.OPT / "pythons")}
        managed = [] if wanted["own_python"] else ["--managed-python"]
        make = ["venv", "--no-project", *managed, f"--python={python}"]
        run([uv, *make, self.venv], f"uv cannot get Python {wanted['python']}.", env)
        order.progress(f"installing {wanted['title']} and compiling its bytecode")
        failure = f"uv could not install {wanted['title']} from the source {wanted['source']}; its output follows."
        if order.origin["torch_index_url"] and wanted["source"] == "release" and wheel["torch_packages"]:
            failure += f" vllm_torch_index_url must have {' and '.join(wheel['torch_packages'])}."
        if wanted["release"]:
            failure += f" The wheel must have the checksum {order.origin['release_sha256']}. {HELD_TO}"
        run([uv, "pip", "install", f"--python={self.venv}", "--compile-bytecode", *arguments], failure, env)
        delete(cache)
        release_page_cache(self.venv)


def preloads(venv: Path, root: Path, wheel: Wheel) -> list[Path]:
    """The faster memory allocator tcmalloc, from the engine's wheel or else the system, and the engine's others."""
    bundled = venv.glob(wheel["bundled_tcmalloc"])
    tcmalloc = sorted(bundled) or sorted(path for pattern in SYSTEM_TCMALLOC for path in root.glob(pattern))
    return [*tcmalloc[:1], *(path for pattern in wheel["other_preloads"] for path in venv.glob(pattern))]
