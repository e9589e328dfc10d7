"""Renders the roles' templates. Values are escaped for their file's syntax, and never templated again."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from ...module_utils._base.cpulist import format_list

ROLES = Path(__file__).parents[3] / "roles"


def unit_word(value: object) -> str:
    """One word of a unit's setting."""
    return '"' + re.sub(r'([\\"])', r"\\\1", str(value)).replace("%", "%%") + '"'


def command_word(value: object) -> str:
    """One word of a unit's command line, where systemd also expands variables."""
    return unit_word(value).replace("$", "$$")


def env_value(value: object) -> str:
    text = str(value)
    return text if re.fullmatch(r"[\w.,:/-]+", text, re.ASCII) else '"' + re.sub(r'([\\"$`])', r"\\\1", text) + '"'


def render(role: str, template: str, **values: Any) -> str:
    return _environment(role).get_template(template).render(values)


@cache
def _environment(role: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ROLES / role / "templates"),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(["html.j2"], default_for_string=False),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        unit_word=unit_word, command_word=command_word, env_value=env_value, cpu_list=format_list
    )
    return environment
