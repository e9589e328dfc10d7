"""Cohere's API takes null for an option that is not set, and LangChain sends that. vLLM's copy of it answers 400."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from . import middleware


def register() -> None:
    middleware.add(WithoutNulls)


class WithoutNulls:
    """ASGI middleware."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def receive_without_nulls() -> Any:
            message = await receive()
            body = message.get("body", b"")
            while message.get("more_body"):
                message = await receive()
                body += message.get("body", b"")
            # vLLM says what is wrong with anything but a JSON object.
            with suppress(ValueError, AttributeError, RecursionError):
                body = json.dumps({key: value for key, value in json.loads(body).items() if value is not None}).encode()
            return {**message, "body": body}

        await self._app(scope, receive_without_nulls if scope.get("path", "").endswith("/rerank") else receive, send)
