"""Downloads the wheels that a pylock.toml names."""

from __future__ import annotations

import http.client
import shutil
import tomllib
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ...module_utils._base.downloads import Client, without_credentials
from ...module_utils._base.errors import OperatorError
from ...module_utils._base.job import Progress
from ...module_utils._base.system import make_folder
from ...module_utils._contracts.model import File
from ...module_utils._install.model_files import checksum, inside


def fetch_locked_wheels(
    lock: Path, folder: Path, env: dict[str, str], configured_urls: list[str | None], progress: Progress
) -> list[File]:
    """uv leaves passwords out of a lock file, so they are taken again from ``configured_urls``."""
    addresses = (urlsplit(url.rpartition(" ")[2]).netloc for url in configured_urls if url)
    logins = {address.rpartition("@")[2]: address for address in addresses}
    make_folder(folder)
    client = Client(env)
    files: list[File] = []
    for package in tomllib.loads(lock.read_text(encoding="utf-8"))["packages"]:
        # The lock was resolved for one platform and Python, so each wheel that it lists suits them.
        wheel = (package.get("wheels") or [package.get("archive")])[0]
        if not wheel:
            raise OperatorError(f"{package['name']} is not a wheel, and a bundle holds only wheels. Build one first.")
        url = urlsplit(wheel.get("url") or (lock.parent / wheel["path"]).resolve().as_uri())
        target = inside(folder, unquote(url.path.rpartition("/")[2]))
        progress(f"downloading {target.name}")
        try:
            response = client.get(url._replace(netloc=logins.get(url.netloc, url.netloc)).geturl())
            with response, target.open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, http.client.HTTPException) as error:
            raise OperatorError(without_credentials(f"Cannot download {url.geturl()}: {error}. Run again.")) from None
        digest = checksum(target)
        if wheel.get("hashes", {}).get("sha256", digest) != digest:
            raise OperatorError(f"{target.name} does not match its index's checksum. Run again.")
        files.append({"path": target.name, "size": target.stat().st_size, "sha256": digest})
    return files
