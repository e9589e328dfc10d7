"""Gets uv, and the environment in which it and pip download."""

from __future__ import annotations

import configparser
import os
import ssl
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from .._base.downloads import ca_file, environment
from .._base.errors import OperatorError
from .._base.system import make_folder, run

VERSION = "0.13.15"
INHERITED = ("PIP_", "UV_", "SSL_CERT_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "REQUESTS_CA_BUNDLE")
DEFAULTS = {
    "UV_SYSTEM_CERTS": "true",
    "UV_HTTP_TIMEOUT": "300",
    # For each file. uv's own 60 seconds can pass while a busy engine holds the cores.
    "UV_COMPILE_BYTECODE_TIMEOUT": "1800",
    "UV_NO_PROGRESS": "1",
    "NO_COLOR": "1",
}
# In pip's order: a later file wins.
PIP_FILES = ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")
SYSTEM_ROOTS = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    ssl.get_default_verify_paths().openssl_cafile,
)


def download_environment(download_env: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """One index and one set of authorities serve both tools. It holds for as long as ``scratch`` exists."""
    everything = environment(download_env)
    env = {
        name: value for name, value in everything.items() if name in download_env or name.upper().startswith(INHERITED)
    }
    site = _pip_settings(env)
    index = env.get("UV_DEFAULT_INDEX") or env.get("PIP_INDEX_URL") or site.get("index-url")
    if index:
        env = {"UV_DEFAULT_INDEX": index, "PIP_INDEX_URL": index, **env}
    if index and index.startswith("http://"):
        # uv takes the operator's word for a plain HTTP index, and pip wants to be told twice.
        env.setdefault("PIP_TRUSTED_HOST", urlsplit(index).hostname or "")
    authorities = [path for path in (ca_file(env), env.get("PIP_CERT"), site.get("cert")) if os.path.isfile(path or "")]
    env.pop("SSL_CERT_FILE", None)
    if authorities:
        # Both tools trust that file alone, so a mirror's authority would shut out every other source.
        files = [*filter(None, authorities), *filter(os.path.isfile, SYSTEM_ROOTS)]
        combined = scratch / "authorities.pem"
        combined.write_bytes(b"\n".join(Path(file).read_bytes() for file in files))
        env.update(SSL_CERT_FILE=str(combined), PIP_CERT=str(combined))
    return {**DEFAULTS, **env}


def _pip_settings(env: Mapping[str, str]) -> dict[str, str]:
    """What pip.conf says for `pip install`. uv does not read it."""
    named = env.get("PIP_CONFIG_FILE", "")
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if named == os.devnull else map(os.path.expanduser, (*PIP_FILES, named)), encoding="utf-8")
    except (configparser.Error, UnicodeDecodeError) as error:
        # The parser's own text would quote the line, which may hold the index's password.
        file = getattr(error, "source", "A pip.conf")
        raise OperatorError(f"{file} is not a valid pip configuration in UTF-8. `pip config list` says why.") from None
    sections = filter(parser.has_section, ("global", "install"))
    return {key.replace("_", "-"): value for section in sections for key, value in parser.items(section)}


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
