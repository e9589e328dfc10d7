"""Gets uv, and the environment in which it and pip download."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from .._downloads import ca_file, environment
from .system import make_folder, run

VERSION = "0.13.15"
INHERITED = ("PIP_", "UV_", "SSL_CERT_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "REQUESTS_CA_BUNDLE")


def download_environment(download_env: Mapping[str, str]) -> dict[str, str]:
    """One index and one CA setting serve both tools."""
    everything = environment(download_env)
    env = {
        name: value for name, value in everything.items() if name in download_env or name.upper().startswith(INHERITED)
    }
    index = env.get("UV_DEFAULT_INDEX") or env.get("PIP_INDEX_URL")
    if index:
        env = {"UV_DEFAULT_INDEX": index, "PIP_INDEX_URL": index, **env}
    if index and index.startswith("http://"):
        # uv takes the operator's word for a plain HTTP index, and pip wants to be told twice.
        env.setdefault("PIP_TRUSTED_HOST", urlsplit(index).hostname or "")
    authority = ca_file(env)
    env.pop("SSL_CERT_FILE", None)
    if authority:
        env.update(SSL_CERT_FILE=authority, PIP_CERT=authority)
    return {"UV_SYSTEM_CERTS": "true", "UV_HTTP_TIMEOUT": "300", "UV_NO_PROGRESS": "1", "NO_COLOR": "1", **env}


def ensure_uv(tools: Path, env: dict[str, str], python: str = sys.executable, wheels: Path | None = None) -> Path:
    """pip fetches uv, so it comes through the same index and proxy as everything else."""
    program = tools / f"uv-{VERSION}"
    if not program.exists():
        make_folder(tools)
        with tempfile.TemporaryDirectory(dir=tools) as scratch:
            run([python, "-m", "venv", scratch], f"{python} cannot make a virtual environment.")
            source = ["--no-index", f"--find-links={wheels}"] if wheels else []
            run(
                [
                    Path(scratch, "bin/python"),
                    "-m",
                    "pip",
                    "install",
                    "--no-cache-dir",
                    "--only-binary=:all:",
                    *source,
                    f"uv=={VERSION}",
                ],
                "pip could not fetch uv. Check PIP_INDEX_URL and https_proxy in vllm_download_env.",
                env,
            )
            Path(scratch, "bin/uv").replace(program)
    return program
