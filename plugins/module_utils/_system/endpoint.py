"""HTTP requests to an engine or a gateway."""

from __future__ import annotations

import base64
import http.client
import json
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from .._contracts.interface import FORM_BOUNDARY

# OpenSSL's flag, which Python names only from 3.10 on.
PARTIAL_CHAIN = 0x80000


@dataclass(frozen=True)
class Endpoint:
    """Reached directly: a proxy in the environment is for downloads."""

    url: str
    api_key: str | None = None
    ca_file: str | None = None
    server_name: str | None = None
    validate_certs: bool = True
    # Trusts the very certificate in ``ca_file``, whoever signed it. Its name is then checked only if one is given.
    pinned: bool = False
    # Pads each body with spaces to this many bytes.
    least_bytes: int = 0

    @classmethod
    def local(cls, port: int) -> Endpoint:
        return cls(f"http://127.0.0.1:{port}")

    def request(
        self, path: str, body: Mapping[str, object] | None = None, timeout: float = 10, form: str | None = None
    ) -> tuple[int, str]:
        """Status and text; status 0 if nothing answered. ``form`` is that of a Request."""
        parts = urlsplit(self.url)
        secure = parts.scheme == "https"
        connection = http.client.HTTPConnection(parts.hostname or "", parts.port or (443 if secure else 80), timeout)
        headers = {"Content-Type": f"multipart/form-data; boundary={FORM_BOUNDARY}" if form else "application/json"}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key}"
        try:
            connection.connect()
            if secure:
                connection.sock = self._tls().wrap_socket(
                    connection.sock, server_hostname=self.server_name or parts.hostname
                )
            payload = None if body is None else self._payload(body, form)
            # A gateway refuses an oversize body and hangs up without reading it all. Its reply can still be read.
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                connection.request("GET" if body is None else "POST", parts.path.rstrip("/") + path, payload, headers)
            response = connection.getresponse()
            return response.status, response.read().decode("utf-8", "replace")
        except (OSError, http.client.HTTPException) as error:
            return 0, str(error) or type(error).__name__
        finally:
            connection.close()

    def _payload(self, body: Mapping[str, object], form: str | None) -> bytes:
        if form is None:
            return json.dumps(body).ljust(self.least_bytes).encode()
        fields = {**body, "padding": " " * self.least_bytes} if self.least_bytes else body
        part = f"--{FORM_BOUNDARY}\r\nContent-Disposition: form-data; name="
        return "".join(f'{part}"{name}"\r\n\r\n{fields[name]}\r\n' for name in fields).encode() + base64.b64decode(form)

    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        # HAProxy accepts certificates that Python 3.13's strict mode would not.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.pinned:
            context.verify_flags |= PARTIAL_CHAIN
            context.check_hostname = bool(self.server_name)
        if not self.validate_certs:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context
