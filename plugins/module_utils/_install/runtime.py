"""Builds one versioned installation of an engine beside the others, and checks that it can serve on this host."""

from __future__ import annotations

import platform
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .._base import paths
from .._base.errors import OperatorError
from .._base.job import Progress
from .._base.system import attempt, delete, make_folder, release_page_cache, run, write_text
from .._contracts.install import EngineBuild, Origin, Runtime, Wanted
from .._contracts.results import InstallResult
from .requirements import Target, resolver_arguments
from .self_test import self_test
from .uv import download_environment, ensure_uv

SYSTEM_TCMALLOC = ("usr/lib/*/libtcmalloc_minimal.so.4", "usr/lib64/libtcmalloc_minimal.so.4")


def install_runtime(
    runtime: Runtime, origin: Origin, download_env: Mapping[str, str], progress: Progress
) -> InstallResult:
    folder, build = paths.RUNTIMES / runtime["id"], origin["build"]
    if (folder / paths.COMPLETE).exists():
        return {"changed": False, "notes": []}
    delete(folder)
    make_folder(folder)
    venv = folder / "venv"
    try:
        if runtime["existing_path"]:
            venv.symlink_to(runtime["existing_path"])
        else:
            with tempfile.TemporaryDirectory(dir=paths.RUN) as scratch:
                _build(runtime, origin, download_env, venv, Path(scratch), progress)
        write_plugin(folder / "plugin", origin["plugin"])
        env = runtime_environment(venv, folder / "plugin", build)
        write_text(folder / "runtime.env", "".join(f"{name}={value}\n" for name, value in env.items()))
        attempt(["restorecon", "-R", paths.OPT])
        progress(f"checking that {build['name']} answers a request")
        version, notes = self_test(venv, env, build, runtime["version"])
    except (OperatorError, OSError):
        delete(folder)
        raise
    write_text(folder / paths.COMPLETE, version + "\n")
    slower = f"No tcmalloc was found, and {build['name']} is slower without it. Install gperftools."
    notes += [] if "tcmalloc" in env["LD_PRELOAD"] else [slower]
    return {"changed": True, "notes": notes}


def preloads(venv: Path, root: Path, build: EngineBuild) -> list[Path]:
    """The faster memory allocator tcmalloc, from the engine's wheel or else the system, and the engine's others."""
    bundled = venv.glob(build["bundled_tcmalloc"])
    tcmalloc = sorted(bundled) or sorted(path for pattern in SYSTEM_TCMALLOC for path in root.glob(pattern))
    return [*tcmalloc[:1], *(path for pattern in build["other_preloads"] for path in venv.glob(pattern))]


def runtime_environment(venv: Path, plugin: Path, build: EngineBuild) -> dict[str, str]:
    return {"LD_PRELOAD": ":".join(map(str, preloads(venv, Path("/"), build))), "PYTHONPATH": str(plugin)}


def write_plugin(folder: Path, files: Mapping[str, str]) -> None:
    """Our code that runs inside the engine lies beside the virtual environment, which may be the operator's own."""
    for name, text in files.items():
        write_text(folder / name, text)


def _build(
    runtime: Runtime, origin: Origin, download_env: Mapping[str, str], venv: Path, scratch: Path, progress: Progress
) -> None:
    env = download_environment(download_env, scratch)
    wheels = paths.bundle_wheels(runtime["id"]) if runtime["source"] == "bundle" else None
    if wheels:
        bundled = (str(wheel) for wheel in sorted(wheels.glob("*.whl")) if not wheel.name.startswith("uv-"))
        arguments = ["--offline", "--no-index", "--no-deps", *bundled]
    else:
        target = Target(platform.machine(), platform.libc_ver()[1])
        wanted: Wanted = {**origin, "source": runtime["source"], "version": runtime["version"]}
        requirements, options, index_env = resolver_arguments(wanted, target, env, scratch)
        arguments, env = [f"--requirements={requirements}", *options], {**index_env, **env}
    python = f"/usr/bin/python{runtime['python']}" if runtime["own_python"] else runtime["python"]
    progress("fetching uv")
    uv = ensure_uv(paths.TOOLS, env, python if runtime["own_python"] else "/usr/bin/python3", wheels)
    # The cache outlives a failed attempt, so the next one resumes. On this file system uv can link from it.
    cache = paths.OPT / "uv-cache"
    env.update(UV_CACHE_DIR=str(cache), UV_PYTHON_INSTALL_DIR=str(paths.OPT / "pythons"))
    managed = [] if runtime["own_python"] else ["--managed-python"]
    run(
        [uv, "venv", "--no-project", *managed, f"--python={python}", venv],
        f"uv cannot get Python {runtime['python']}.",
        env,
    )
    engine = origin["build"]["name"]
    progress(f"installing {engine} and compiling its bytecode")
    run(
        [uv, "pip", "install", f"--python={venv}", "--compile-bytecode", *arguments],
        f"uv could not install {engine} {runtime['version']} from the source {runtime['source']}; its output follows."
        + origin["advice"],
        env,
    )
    delete(cache)
    if wheels:
        delete(wheels)
    release_page_cache(venv)
