"""Builds one versioned vLLM installation beside the others, and checks that it can serve on this host."""

from __future__ import annotations

import platform
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._base import paths
from .._base.errors import OperatorError
from .._base.job import Progress
from .._base.system import attempt, delete, make_folder, release_page_cache, run, write_text
from .requirements import Target, resolver_arguments
from .self_test import self_test_as_service_user
from .uv import download_environment, ensure_uv

SYSTEM_TCMALLOC = ("usr/lib/*/libtcmalloc_minimal.so.4", "usr/lib64/libtcmalloc_minimal.so.4")


def install_runtime(spec: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
    folder = paths.RUNTIMES / spec["id"]
    if (folder / paths.COMPLETE).exists():
        return {"changed": False}
    delete(folder)
    make_folder(folder)
    venv = folder / "venv"
    try:
        if spec["source"] == "existing":
            venv.symlink_to(spec["existing_path"])
        else:
            with tempfile.TemporaryDirectory(dir=paths.RUN) as scratch:
                _build(spec, venv, Path(scratch), progress)
        write_plugin(folder / "plugin", spec["plugin"])
        env = runtime_environment(venv, folder / "plugin")
        write_text(folder / "runtime.env", "".join(f"{name}={value}\n" for name, value in env.items()))
        attempt(["restorecon", "-R", paths.OPT])
        progress("checking that vLLM answers a request")
        version = self_test_as_service_user(venv, env, spec["version"])
    except (OperatorError, OSError):
        delete(folder)
        raise
    write_text(folder / paths.COMPLETE, version + "\n")
    slower = "No tcmalloc was found, and vLLM is slower without it. Install gperftools."
    notes = [] if "tcmalloc" in env["LD_PRELOAD"] else [slower]
    return {"changed": True, "version": version, "notes": notes}


def preloads(venv: Path, root: Path) -> list[Path]:
    """tcmalloc, and Intel's OpenMP where the wheel brought it. Elsewhere vLLM adds PyTorch's own libgomp."""
    bundled = venv.glob("lib*/python3*/site-packages/vllm/libs/libtcmalloc*.so*")
    tcmalloc = sorted(bundled) or sorted(path for pattern in SYSTEM_TCMALLOC for path in root.glob(pattern))
    return [*tcmalloc[:1], *venv.glob("lib/libiomp5.so")]


def runtime_environment(venv: Path, plugin: Path) -> dict[str, str]:
    return {"LD_PRELOAD": ":".join(map(str, preloads(venv, Path("/")))), "PYTHONPATH": str(plugin)}


def write_plugin(folder: Path, files: Mapping[str, str]) -> None:
    """Beside the environment, which may be the operator's own."""
    for name, text in files.items():
        write_text(folder / name, text)


def _build(spec: Mapping[str, Any], venv: Path, scratch: Path, progress: Progress) -> None:
    env = download_environment(spec["download_env"], scratch)
    wheels = paths.bundle_wheels(spec["id"]) if spec["source"] == "bundle" else None
    if wheels:
        bundled = (str(wheel) for wheel in sorted(wheels.glob("*.whl")) if not wheel.name.startswith("uv-"))
        arguments = ["--offline", "--no-index", "--no-deps", *bundled]
    else:
        target = Target(platform.machine(), platform.libc_ver()[1])
        requirements, options, index_env = resolver_arguments(spec, target, env, scratch)
        arguments, env = [f"--requirements={requirements}", *options], {**index_env, **env}
    python = f"/usr/bin/python{spec['python']}" if spec["own_python"] else spec["python"]
    progress("fetching uv")
    uv = ensure_uv(paths.OPT / "tools", env, python if spec["own_python"] else "/usr/bin/python3", wheels)
    # The cache outlives a failed attempt, so the next one resumes. On this file system uv can link from it.
    cache = paths.OPT / "uv-cache"
    env.update(UV_CACHE_DIR=str(cache), UV_PYTHON_INSTALL_DIR=str(paths.OPT / "pythons"))
    managed = [] if spec["own_python"] else ["--managed-python"]
    run(
        [uv, "venv", "--no-project", *managed, f"--python={python}", venv],
        f"uv cannot get Python {spec['python']}.",
        env,
    )
    progress("installing vLLM and compiling its bytecode")
    run(
        [uv, "pip", "install", f"--python={venv}", "--compile-bytecode", *arguments],
        f"uv could not install vLLM {spec['version']} from the source {spec['source']}; its output follows."
        + spec["advice"],
        env,
    )
    delete(cache)
    if wheels:
        delete(wheels)
    release_page_cache(venv)
