"""A runtime that is a container image, in root's own podman store."""

from __future__ import annotations

import base64
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._base.downloads import without_credentials
from .._base.errors import OperatorError
from .._base.system import OUTPUT_LINES, attempt, read_text, run, write_text
from .._contracts.install import Origin
from .engine_python import Python
from .runtime import SYSTEM_PYTHON, Order, Runtime

# In the overlay's folder.
LAUNCHER = "container.py"
# What the paths of the image's own files start with, in a list of contents.
ROOT = "rootfs"
PIP_SECONDS = 3600
# Python then finds none of those modules.
HIDING = "import sys\n\nsys.modules.update(dict.fromkeys({!r}))\n"


class Image(Runtime):
    @property
    def tag(self) -> str:
        """Units name this, since an image from a bundle has no registry's name."""
        return f"localhost/cpuserve:{self.folder.name}"

    @property
    def names(self) -> Path:
        """Lists the names that we gave the image. One that the operator has pulled too outlasts their removal."""
        return self.folder / "image"

    def stage(self, order: Order) -> dict[str, str]:
        reference, bundled = str(order.wanted["image"]), order.uploads(self.folder.name)
        # podman takes a tag or a digest, and not both.
        pinned = re.sub(r":[^:/@]+@", "@", reference)
        is_ours = not bundled and not _exists(pinned)
        write_text(self.names, "".join(f"{name}\n" for name in (self.tag, *[pinned] * is_ours)))
        order.progress(f"loading the image {reference.partition('@')[0]}")
        if bundled:
            write_text(bundled / "version", "Directory Transport Version: 1.1\n")
            loaded = run(["podman", "pull", "--quiet", f"dir:{bundled}"], "podman could not load the bundle's image.")
            pinned = loaded.split()[-1]
            # Some versions name it after the folder.
            write_text(self.names, f"{self.tag}\nlocalhost{bundled}\n")
        elif is_ours:
            fix = "Check vllm_image, vllm_registry_username, and https_proxy and SSL_CERT_FILE in vllm_download_env."
            env = {"HOME": os.path.expanduser("~root"), **order.env}
            pull = ["podman", "pull", "--quiet", *_login(order, pinned.partition("/")[0]), pinned]
            run(pull, f"podman could not pull {reference}; its output follows. {fix}", env)
        run(["podman", "tag", pinned, self.tag], f"podman could not name the image {reference}.")
        return {}

    def program(self, name: str) -> str:
        """The image's own PATH leads to it."""
        return "python3" if name == "python" else name

    @contextmanager
    def mounted(self) -> Iterator[dict[str, Path]]:
        """No container is started. An image that has been deleted has no files."""
        if not (image := self.image_id()):
            yield {}
            return
        output = run(["podman", "image", "mount", image], f"podman could not mount the image {self.tag}.")
        try:
            yield {ROOT: Path(next(line for line in output.splitlines() if line.startswith("/")))}
        finally:
            attempt(["podman", "image", "unmount", image])

    def image_id(self) -> str | None:
        output = attempt(["podman", "image", "inspect", "--format={{.Id}}", self.tag])[1]
        return next(iter(re.findall("^[0-9a-f]{64}$", output, re.MULTILINE)), None)

    def launcher(self, overlay: Path, *options: str) -> list[str]:
        return [SYSTEM_PYTHON, "-I", str(overlay / LAUNCHER), *options, self.tag]

    def add_packages(self, order: Order, python: Python, target: Path) -> None:
        """With the image's own pip. The operator's extra packages go here too, since the image cannot take them."""
        wheels = order.uploads(order.wanted["overlay"])
        source = ["--no-index", f"--find-links={wheels}"] if wheels else []
        with python.home() as home:
            env = dict(order.env)
            if "SSL_CERT_FILE" in env:
                env["PIP_CERT"] = env["SSL_CERT_FILE"] = str(shutil.copy(env["SSL_CERT_FILE"], home))
            extras = order.origin["extra_packages"]
            pinned = order.origin["overlay"]["hashed_requirements"].splitlines()
            # With a prefix, pip leaves out what the image has already. A bundle holds what a URL would have fetched.
            for packages, options in (
                (pinned, ["--no-deps", f"--target={home}/lib/exact/site-packages"]),
                ([line.partition("@")[0] for line in extras] if wheels else extras, [f"--prefix={home}"]),
            ):
                if packages:
                    write_text(home / "requirements.txt", "\n".join(packages))
                    install = ["-m", "pip", "install", "--no-cache-dir", "--requirement=requirements.txt"]
                    status, lines = python.run_in(home, [*install, *source, *options], PIP_SECONDS, env)
                    if status:
                        text = "The image's pip could not install the packages that it lacks; its output follows."
                        raise OperatorError(text, output=list(map(without_credentials, lines[-OUTPUT_LINES:])))
            for installed in home.glob("lib*/*/site-packages"):
                shutil.copytree(installed, target, symlinks=True, dirs_exist_ok=True)
        write_text(target / "sitecustomize.py", HIDING.format(_excluded(order.origin)))

    def is_whole(self) -> bool:
        """`podman image prune --all` deletes one that no replica runs. Only root can ask root's store."""
        return super().is_whole() and (os.geteuid() != 0 or _exists(self.tag))

    def remove(self) -> None:
        for name in (read_text(self.names) or "").split():
            attempt(["podman", "rmi", name])
        super().remove()


def _excluded(origin: Origin) -> list[str]:
    """What the pins keep out of a virtual environment. With these, the engine would run code that was never sized."""
    lines = origin["wheel"]["excludes"].splitlines() if origin["wheel"] else []
    asked_for = {
        re.split(r"[^\w-]", line)[0] for line in (*origin["overlay"]["requirements"], *origin["extra_packages"])
    }
    return [line for line in lines if line.isidentifier() and line not in asked_for]


def _exists(name: str) -> bool:
    return attempt(["podman", "image", "exists", name])[0] == 0


def _login(order: Order, registry: str) -> list[str]:
    """Without one of ours, podman uses any that root has."""
    username, password = order.origin["registry_username"], order.origin["registry_password"]
    if not username:
        return []
    login = base64.b64encode(f"{username}:{password}".encode()).decode()
    write_text(order.scratch / "auth.json", json.dumps({"auths": {registry: {"auth": login}}}), 0o600)
    return [f"--authfile={order.scratch / 'auth.json'}"]
