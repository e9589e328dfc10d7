"""Finds the one server that a unit, a compose file or a command line starts."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from .._base.refusal import Refusal, did_you_mean
from .._base.yaml_file import read_yaml
from .._engines.migration import Dialect, Launch, Line
from .._engines.registry import DIALECTS
from .containers import NOT_READ, compose_service, docker_run
from .shell import ASSIGNMENT, commands_in

LARGEST_BYTES = 64 << 10
DEEPEST_SHELL = 3


class Found(NamedTuple):
    dialect: Dialect
    # With the engine's arguments as its words.
    launch: Launch


def server_in_file(path: Path, service: str | None) -> Found:
    try:
        with path.open("rb") as file:
            raw = file.read(LARGEST_BYTES + 1)
        text = "\n".join(_within_the_limit(raw).decode("utf-8-sig").splitlines())
    except OSError as error:
        raise Refusal("migration", f"It cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refusal("migration", "It is not UTF-8. Save it as plain UTF-8 text.") from None
    if re.search(r"""(?m)^\{?\s?["']?services["']?\s*:""", text):
        return _in_compose(read_yaml(path, "migration"), service)
    return server_in_text(text)


def server_in_text(text: str) -> Found:
    # A web page gives these for spaces.
    text = _within_the_limit(text.encode()).decode().replace("\u00a0", " ")
    if odd := re.search("[\u2013\u2014\u2018\u2019\u201c\u201d]", re.sub(r"(?m)^\s*(#|;|Description).*", "", text)):
        raise Refusal("migration", f"It has {odd[0]}, as a word processor writes it. Use plain hyphens and quotes.")
    found = list(_in_unit(text) if re.search(r"(?m)^\s*ExecStart\s*=", text) else _in_script(text, {}, 0))
    if len(found) > 1:
        raise Refusal("migration", f"It starts {len(found)} servers. Keep one, and migrate each by itself.")
    if not found:
        raise _none_found()
    return found[0]


def _within_the_limit(raw: bytes) -> bytes:
    if len(raw) > LARGEST_BYTES:
        raise Refusal("migration", f"It is over the limit of {LARGEST_BYTES >> 10} KiB. Keep only the launch command.")
    return raw


def _none_found() -> Refusal:
    text = f"No command that starts {' or '.join(dialect.title for dialect in DIALECTS)} was found in it."
    return Refusal("migration", f"{text} If it calls a script, migrate that script. Look for an unclosed quote too.")


def _in_compose(document: object, chosen: str | None) -> Found:
    services = document.get("services") if isinstance(document, dict) else None
    listed = services.items() if isinstance(services, dict) else ()
    launches = {name: compose_service(service) for name, service in listed if isinstance(service, dict)}
    found = {name: one for name, launch in launches.items() for one in _servers(launch, 0)}
    if not found:
        raise _none_found()
    if chosen and chosen not in found:
        raise Refusal("migration", f"vllm_migrate_service is {chosen:.60}. {did_you_mean(chosen, found)}")
    if len(found) > 1 and not chosen:
        raise Refusal("migration", f"It has the servers {', '.join(found)}. Name one as vllm_migrate_service.")
    return found[chosen or next(iter(found))]


def _in_unit(text: str) -> Iterator[Found]:
    text = re.sub(r"\\[ \t]*\n", " ", re.sub(r"(?m)^\s*[#;].*\n?", "", text)).replace("%%", "%")
    env: dict[str, str] = {}
    lines, command, section = [], "", "[Service]"
    for name, _, value in ((part.strip() for part in line.partition("=")) for line in text.splitlines()):
        if name.startswith("["):
            section = name
        elif name == "ExecStart":
            command = value.lstrip("@-:+!")
        elif name == "Environment":
            try:
                env |= {match[1]: match[2] for match in map(ASSIGNMENT.fullmatch, shlex.split(value)) if match}
            except ValueError:
                raise Refusal("migration", "An Environment line has an unclosed quote.") from None
        elif section == "[Service]" and re.fullmatch("[A-Z][A-Za-z]+", name):
            own = "the collection writes its own unit. vllm_unit_overrides adds to it"
            lines.append(Line("dropped", f"{name}=", NOT_READ if name == "EnvironmentFile" else own))
    for dialect, launch in _in_script(command, env, 0):
        yield Found(dialect, replace(launch, lines=[*launch.lines, *lines]))


def _in_script(text: str, env: Mapping[str, str], depth: int) -> Iterator[Found]:
    for words, exported in commands_in(text, env):
        names = [PurePosixPath(word).name for word in words]
        if {"docker", "podman"} & set(names) and "run" in names:
            yield from _servers(docker_run(words[names.index("run") + 1 :], exported), depth)
        elif names[:1] not in (["echo"], ["pip"], ["pkill"], ["cd"], ["mkdir"], ["docker"], ["tar"]):
            yield from _servers(Launch(words, exported), depth)


def _servers(launch: Launch, depth: int) -> Iterator[Found]:
    words = launch.words
    for index, word in enumerate(words):
        name, rest = PurePosixPath(word).name, words[index + 1 :]
        if name in ("sh", "bash") and rest[1:] and re.fullmatch("-[a-z]*c", rest[0]) and depth < DEEPEST_SHELL:
            inner = list(_in_script(rest[1], launch.env, depth + 1))
            yield from (Found(one, replace(launch, words=found.words, env=found.env)) for one, found in inner)
            return
        for dialect in DIALECTS:
            pair = bool(rest and dialect.program.fullmatch(f"{name} {rest[0]}"))
            if pair or (dialect.program.fullmatch(name) and not word.startswith("-") and _is_flag(rest)):
                yield Found(dialect, _unwrapped(launch, words[:index], rest[1:] if pair else rest))
                return
        if launch.image is not None and word.startswith("--"):
            break
    for dialect in (dialect for dialect in DIALECTS if dialect.image.search((launch.image or "").lower())):
        yield Found(dialect, replace(launch, words=words[words[:1] == ["serve"] :]))
        return


def _is_flag(rest: list[str]) -> bool:
    return not rest or rest[0].startswith("-")


def _unwrapped(launch: Launch, before: list[str], arguments: list[str]) -> Launch:
    env = {match[1]: match[2] for match in map(ASSIGNMENT.fullmatch, before) if match}
    binders = [name for name in ("numactl", "taskset") if name in (PurePosixPath(word).name for word in before)]
    lines = [Line("dropped", name, "the planner binds each replica to its cores") for name in binders]
    return replace(launch, words=arguments, env=launch.env | env, lines=[*launch.lines, *lines])
