"""ASGI middleware that stands before an engine's routes: who may call, how much one request may ask, and whose it is.

vLLM loads it by its flag --middleware, so it holds for every version. The other engines' overlays have a copy, so it
imports nothing but the standard library.
"""

from __future__ import annotations

import hashlib
import json
import os
import pwd
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple
from urllib.parse import unquote

GATEWAY_USER = "cpuserve-gateway"
# OpenAI's own limits for n and for the inputs of one request. It allows four stop strings, and agents send a few more.
MOST_CHOICES, MOST_SEQUENCES, MOST_STOPS, LONGEST_STOP = 128, 2048, 256, 1024
STOP_LISTS = ("stop", "stop_sequences", "stop_token_ids", "bad_words", "stop_regex")
# On these, a list holds the turns or the tools of one conversation. On any other route, it holds sequences.
CONVERSATIONS = ("/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens", "/tokenize")
TAKE_A_SALT = ("/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/completions")
ANSWER_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# With these, a client asks the Responses API to keep a conversation, which would then lie in one replica's memory.
STORING = ("store", "previous_response_id", "conversation", "background")
OPENING_EVENTS = (b"event: response.created\n", b"event: response.in_progress\n")
MEDIA = ("image_url", "input_image", "image_embeds", "audio_url", "input_audio", "audio_embeds", "video_url")
# From linux/sock_diag.h and linux/inet_diag.h.
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, OWNER_AT = 4, 20, 1, 80


class Team(NamedTuple):
    identity: str
    # Its requests_at_once, or 0.
    at_once: int

    def salted(self, own: object) -> str:
        """A client's own salt still divides the team's cache further."""
        return hashlib.sha256(json.dumps([self.identity, own]).encode()).hexdigest()[:32]


# None for a request that did not come through the gateway, such as the watchdog's.
team: ContextVar[Team | None] = ContextVar("team", default=None)


class Guard:
    def __init__(self, app: Any) -> None:
        self._app, self._callers = app, allowed_users()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        if owner_of(scope["client"], scope["server"]) not in self._callers:
            await _refuse(send, 403, "forbidden", "Only the gateway may call a replica.")
            return
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        team.set(asking := team_in(headers))
        if asking and scope.get("method") == "POST" and not scope["path"].startswith("/v1/audio/"):
            try:
                body = checked(await whole_body(receive), scope["path"], headers.get("x-cpuserve-name", ""), asking)
            except (ValueError, RecursionError) as error:
                await _refuse(send, 400, "bad_request", f"The request was refused: {error}.")
                return
            others = [pair for pair in scope["headers"] if pair[0] not in (b"content-length", b"transfer-encoding")]
            scope["headers"], receive = [*others, (b"content-length", b"%d" % len(body))], replaying(body, receive)
        await self._app(scope, receive, after_a_token(send) if scope["path"] == "/v1/responses" else send)


def after_a_token(send: Any) -> Any:
    """Holds back the events that open a stream before any work, so that an engine which dies on it gives HTTP 500."""
    held: list[Any] | None = []

    async def send_later(message: Any) -> None:
        nonlocal held
        if held is None:
            await send(message)
            return
        held.append(message)
        if message["type"] != "http.response.start" and not message.get("body", b"").startswith(OPENING_EVENTS):
            due, held = held, None
            for earlier in due:
                await send(earlier)

    return send_later


def allowed_users() -> set[int]:
    users = {0, os.getuid()}
    with suppress(KeyError):  # an engine that is run by hand has no gateway
        users.add(pwd.getpwnam(GATEWAY_USER).pw_uid)
    return users


def owner_of(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    """The user whose socket is the other end of that connection on loopback, as the kernel has it."""
    ends = struct.pack("!HH16s16s", client[1], server[1], socket.inet_aton(client[0]), socket.inet_aton(server[0]))
    query = struct.pack("=BBxxi36sIq", socket.AF_INET, socket.IPPROTO_TCP, -1, ends, 0, -1)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHH8x", 16 + len(query), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST) + query)
        answer = kernel.recv(4096)
    # With no such connection, it may describe a listener on the client's port, whose remote port is 0.
    if struct.unpack_from("=H", answer, 4) != (SOCK_DIAG_BY_FAMILY,) or answer[20:24] != ends[:4]:
        return None
    user, inode = struct.unpack_from("=II", answer, OWNER_AT)
    # A socket that has been closed has no inode, and would pass for root's.
    return int(user) if inode else None


def checked(raw: bytes, path: str, routed_as: str, asking: Team) -> bytes:
    """The body as the engine is to read it. It is written anew, so that no parser can find anything else in it."""

    def with_own_media(part: dict[str, Any]) -> dict[str, Any]:
        """The engine would serve an image from its cache to whoever names the same uuid."""
        is_media = part.get("uuid") is not None and (part.get("type") in MEDIA or part.keys() & MEDIA)
        return part | {"uuid": asking.salted(part["uuid"])} if is_media else part

    body = json.loads(raw, object_hook=with_own_media)
    if not isinstance(body, dict):
        raise ValueError("it is not a JSON object")
    if routed_as:
        body["model"] = body.get("model") or unquote(routed_as)
        if body["model"] != unquote(routed_as):
            raise ValueError("the gateway read another model in it. Send JSON in UTF-8 that names the model once")
    for what, count, limit in _sizes(body, path, asking):
        if count > limit:
            raise ValueError(f"it has {count:g} {what}, and the limit is {limit}")
    _hold_to_the_plan(body, path)
    if path in TAKE_A_SALT:
        body["cache_salt"] = asking.salted(body.get("cache_salt"))
    return json.dumps(body).encode()


def _hold_to_the_plan(body: dict[str, Any], path: str) -> None:
    offers_tools = body.get("tools") and body.get("tool_choice") not in ("none", {"type": "none"})
    if offers_tools and path in TAKE_A_SALT and os.environ.get("CPUSERVE_TOOLS") == "off":
        raise ValueError("it offers tools, and this model is served without a tool parser. Set vllm_tool_parser")
    if path == "/v1/responses":
        for key in filter(body.get, STORING):
            raise ValueError(f"it sets {key}, but responses are not stored. Send store: false, and the whole history")
        body["store"] = False
    # The engine ends an answer where the room does, but refuses a limit that is beyond even its whole length.
    length = int(os.environ.get("CPUSERVE_LENGTH", "0"))
    body |= {key: length for key in ANSWER_LIMITS if isinstance(body.get(key), int) and body[key] > length > 0}


def _sizes(body: dict[str, Any], path: str, asking: Team) -> Iterator[tuple[str, float, int]]:
    choices = 1.0
    with suppress(ValueError):  # the engine says what is wrong with it
        choices = max(choices, float(str(body.get("n"))))
    yield "choices (n)", choices, min(MOST_CHOICES, asking.at_once or MOST_CHOICES)
    lists = {key: value if isinstance(value, list) else [value] for key, value in body.items()}
    for key in STOP_LISTS:
        stops = lists.pop(key, [])
        yield f"entries in {key}", len(stops), MOST_STOPS
        yield f"characters in an entry of {key}", max((len(str(stop)) for stop in stops), default=0), LONGEST_STOP
    # A list of numbers is the tokens of one sequence.
    inputs = [len(items) for items in lists.values() if not all(isinstance(item, int) for item in items)]
    if path not in CONVERSATIONS:
        yield "sequences, counting each input and choice", choices * max(inputs, default=1), MOST_SEQUENCES


def team_in(headers: dict[str, str]) -> Team | None:
    if "x-cpuserve-team" not in headers:
        return None
    # A host's gateway that has no keys calls everyone by one name, and passes on what a fleet gateway has found.
    identity, at_once = (
        f"{headers['x-cpuserve-team']} {headers.get('x-cpuserve-key-label', '')}",
        headers.get("x-cpuserve-at-once", ""),
    )
    return Team(identity, int(at_once[:10]) if at_once.isdecimal() else 0)


async def whole_body(receive: Any) -> bytes:
    messages = [await receive()]
    while messages[-1].get("more_body"):
        messages.append(await receive())
    return b"".join(message.get("body", b"") for message in messages)


def replaying(body: bytes, receive: Any) -> Any:
    """After the body, the engine goes on listening for the client to hang up."""
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Any:
        return unread.pop() if unread else await receive()

    return replay


def error_body(code: str, message: str) -> bytes:
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return json.dumps({"error": error}).encode()


async def _refuse(send: Any, status: int, code: str, message: str) -> None:
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-type", b"application/json")]})
    await send({"type": "http.response.body", "body": error_body(code, message)})
