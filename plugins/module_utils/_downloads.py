"""HTTP for downloads: the operator's proxy and CA, and credentials that stay with their host."""

from __future__ import annotations

import base64
import http.client
import os
import re
import ssl
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
USERINFO = re.compile(r"(?<=://)[^/@\s]+@")
TIMEOUT_SECONDS = 60


def environment(download_env: Mapping[str, Any]) -> dict[str, str]:
    """The operator's download settings, over this process's own."""
    replaced = {name.lower() for name in download_env}
    inherited = {name: value for name, value in os.environ.items() if name.lower() not in replaced}
    return {**inherited, **{name: str(value) for name, value in download_env.items() if value is not None}}


def without_credentials(text: str) -> str:
    return USERINFO.sub("", text)


def ca_file(env: Mapping[str, str]) -> str | None:
    """One setting serves the controller and the hosts, so a file that is not on this machine is passed over."""
    return next((env[name] for name in CA_VARIABLES if os.path.isfile(env.get(name, ""))), None)


class _Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, req: urllib.request.Request, *args: Any) -> urllib.request.Request | None:
        following = super().redirect_request(req, *args)
        if following and urlsplit(following.full_url)[:2] != urlsplit(req.full_url)[:2]:
            following.remove_header("Authorization")
        return following


class Client:
    def __init__(self, env: Mapping[str, str], token: str | None = None) -> None:
        context = ssl.create_default_context()
        authority = ca_file(env)
        if authority:
            context.load_verify_locations(authority)
        self._context = context
        self._token = token
        lowered = {name.lower(): value for name, value in env.items() if value}
        self._proxies = {
            scheme: lowered[f"{scheme}_proxy"] for scheme in ("http", "https", "no") if f"{scheme}_proxy" in lowered
        }

    def get(self, url: str, byte_range: str | None = None) -> http.client.HTTPResponse:
        parts = urlsplit(url)
        headers = {"User-Agent": "cpuserve.llm"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        elif parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            headers["Authorization"] = "Basic " + base64.b64encode(login.encode()).decode()
        if byte_range:
            headers["Range"] = f"bytes={byte_range}"
        direct = urllib.request.proxy_bypass_environment(parts.netloc.rpartition("@")[2], self._proxies)  # type: ignore[attr-defined]
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({} if direct else self._proxies),
            urllib.request.HTTPSHandler(context=self._context),
            _Redirects,
        )
        request = urllib.request.Request(without_credentials(url), headers=headers)
        response: http.client.HTTPResponse = opener.open(request, timeout=TIMEOUT_SECONDS)
        return response
