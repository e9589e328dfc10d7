"""Where a model's files come from: a folder, or a Hugging Face Hub."""

from __future__ import annotations

import http.client
import json
import os
import re
import time
import urllib.error
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Callable, Protocol
from urllib.parse import quote, urlsplit

from .._base.downloads import Client, wanted_pause, without_credentials
from .._base.errors import OperatorError
from .._base.paths import folder_of
from .._contracts.model import File, SourceKind
from .._contracts.raw import RawJson

DEFAULT_ENDPOINT = "https://huggingface.co"
HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(:\w[\w./-]*)?", re.ASCII)
RETRY_PAUSES = (1, 3)
# Two of the Hub's five-minute windows.
LONGEST_WAIT_SECONDS = 660
LARGEST_LISTING = 16 << 20
Report = Callable[[str], None]


class Source(Protocol):
    name: str
    kind: SourceKind
    revision: str | None
    # Which of its GGUF models is meant: a quantisation, or a file.
    part: str | None

    def files(self) -> list[File]:
        """Each has ``path`` and ``size``, and a checksum where the source knows one."""

    def read(self, path: str, start: int, length: int) -> bytes: ...


def is_folder(model: str) -> bool:
    return model.startswith(("/", "./", "../", "~"))


def _silent(_text: str) -> None:
    """For callers that have nobody to tell."""


def open_source(
    model: str, revision: str | None, token: str | None, env: Mapping[str, str], report: Report = _silent
) -> Source:
    return Folder(model) if is_folder(model) else Hub(model, revision, token, env, report)


class Folder:
    kind: SourceKind = "folder"
    revision: str | None = None

    def __init__(self, path: str) -> None:
        self.name = os.path.abspath(os.path.expanduser(path))
        self._root = folder_of(self.name)
        self.part = None if self._root == Path(self.name) else Path(self.name).name
        if not (os.path.isfile(self.name) if self.part else os.path.isdir(self.name)):
            what = f"file {path} does not exist" if self.part else f"folder {path} does not exist"
            fix = "Name the folder that holds config.json, or a GGUF file."
            raise OperatorError(f"The model {what}, or this user cannot enter it. {fix}", code="model_not_found")

    def files(self) -> list[File]:
        root, patterns = self._root, ["*"] if self.part else ["*", "*/*"]
        found = [file for pattern in patterns for file in root.glob(pattern) if os.path.isfile(file)]
        return [{"path": str(file.relative_to(root)), "size": file.stat().st_size} for file in sorted(found)]

    def read(self, path: str, start: int, length: int) -> bytes:
        try:
            with (self._root / path).open("rb") as file:
                file.seek(start)
                return file.read(length)
        except OSError as error:
            raise OperatorError(f"Cannot read {self._root / path}: {error.strerror}.", code="model_access") from None


class Hub:
    kind: SourceKind = "hub"

    def __init__(
        self, model: str, revision: str | None, token: str | None, env: Mapping[str, str], report: Report = _silent
    ) -> None:
        if not HUB_ID.fullmatch(model) or ".." in model:
            raise OperatorError(
                f"The model {model!r} is neither a Hub id such as Qwen/Qwen3-0.6B nor an absolute folder path.",
                code="model_not_found",
            )
        self._repository, _, part = model.partition(":")
        self.name, self.part = model, part or None
        self.report = report
        self._endpoint = (env.get("HF_ENDPOINT") or DEFAULT_ENDPOINT).rstrip("/")
        token = (token or env.get("HF_TOKEN") or "").strip()
        if not re.fullmatch(r"[!-~]*", token):
            raise OperatorError(
                "The Hub token holds a space or a control character. Paste it again.", code="model_access"
            )
        self._has_token = bool(token)
        self._client = Client(env, token)
        self.revision: str | None = revision or "main"
        if not re.fullmatch(r"[0-9a-f]{40}", self.revision):
            self.revision = self._commit(self.revision)

    def files(self) -> list[File]:
        url: str | None = f"{self._endpoint}/api/models/{self._repository}/tree/{self.revision}?recursive=true"
        entries: list[RawJson] = []
        while url:
            page, links = self._json(url, list)
            entries += page
            following = re.search(r'<([^>]+)>;\s*rel="next"', links)
            # A mirror may pass on the Hub's own link: keep its cursor, and stay on the mirror.
            url = following and f"{url.partition('?')[0]}?{urlsplit(following[1]).query}"
        return [_listed_file(entry) for entry in entries if entry.get("type") == "file"]

    def read(self, path: str, start: int, length: int) -> bytes:
        try:
            with self.open(path, f"{start}-{start + length - 1}") as response:
                skip = 0 if response.status == 206 else start
                return response.read(skip + length)[skip:]
        except (OSError, http.client.HTTPException) as error:
            raise self._unreachable(error) from None

    def open(self, path: str, byte_range: str | None) -> http.client.HTTPResponse:
        return self._get(f"{self._endpoint}/{self._repository}/resolve/{self.revision}/{quote(path)}", byte_range)

    def _commit(self, revision: str) -> str:
        answer, _links = self._json(
            f"{self._endpoint}/api/models/{self._repository}/revision/{quote(revision, safe='')}", dict
        )
        if not re.fullmatch(r"[0-9a-f]{40}", str(answer.get("sha"))):
            raise self._unreachable("its answer names no commit")
        return str(answer["sha"])

    def _json(self, url: str, expected: type) -> tuple[Any, str]:
        try:
            with self._get(url) as response:
                answer, links = json.loads(response.read(LARGEST_LISTING)), response.headers.get("Link", "")
        except (OSError, http.client.HTTPException) as error:
            raise self._unreachable(error) from None
        except ValueError:
            answer = None
        if not isinstance(answer, expected):
            raise self._unreachable("it does not answer as the Hub's API does")
        return answer, links

    def _get(self, url: str, byte_range: str | None = None) -> http.client.HTTPResponse:
        for pause in (*RETRY_PAUSES, 0):
            try:
                return self._get_within_the_rate_limit(url, byte_range)
            except urllib.error.HTTPError as error:
                error.close()
                if error.code in (401, 403, 404):
                    raise self._denied(error) from None
                failure: object = f"HTTP {error.code}"
            except (OSError, ValueError, http.client.HTTPException) as error:
                failure = getattr(error, "reason", error)
            time.sleep(pause)
        raise self._unreachable(failure)

    def _get_within_the_rate_limit(self, url: str, byte_range: str | None) -> http.client.HTTPResponse:
        waited = 0
        while True:
            try:
                return self._client.get(url, byte_range)
            except urllib.error.HTTPError as error:
                pause = wanted_pause(error)
                if pause is None:
                    raise
                error.close()
            waited += pause
            if waited > LONGEST_WAIT_SECONDS:
                fix = "Run again later" if self._has_token else "Set vllm_hf_token, which has a limit of its own"
                text = f"{without_credentials(self._endpoint)} keeps limiting requests for {self.name} (HTTP 429)."
                raise OperatorError(f"{text} {fix}, or fetch the model once with bundle.", code="hub_unreachable")
            self.report(f"{self.name}: the Hub limits requests, so waiting {pause} s")
            time.sleep(pause)

    def _denied(self, error: urllib.error.HTTPError) -> OperatorError:
        reason = error.headers.get("X-Error-Code")
        token_fix = "give vllm_hf_token access to it" if self._has_token else "set vllm_hf_token"
        if reason == "GatedRepo":
            text = f"The model {self.name} is gated. Accept its licence on the Hub, and {token_fix}."
            return OperatorError(text, code="model_access")
        if reason == "RevisionNotFound":
            text = f"The model {self.name} has no revision {self.revision}. Correct vllm_model_revision."
            return OperatorError(text, code="model_not_found")
        proxy = " A proxy that blocks this host answers in the same way." if error.code == 403 and not reason else ""
        return OperatorError(
            f"The model {self.name} was not found at {without_credentials(self._endpoint)} (HTTP {error.code}). "
            f"Check its spelling; if it is private or gated, {token_fix}.{proxy}",
            code="model_not_found",
        )

    def _unreachable(self, failure: object) -> OperatorError:
        return OperatorError(
            without_credentials(f"Cannot read {self.name} from {self._endpoint}: {failure}. ")
            + "Check HF_ENDPOINT, https_proxy and SSL_CERT_FILE in vllm_download_env.",
            code="hub_unreachable",
        )


def _listed_file(entry: RawJson) -> File:
    if entry.get("lfs"):
        return {"path": entry["path"], "size": entry["size"], "sha256": entry["lfs"].get("oid")}
    return {"path": entry["path"], "size": entry["size"], "git_sha1": entry.get("oid")}
