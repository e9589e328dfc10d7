"""The values of vllm_api_keys: a bare key, or a team with its keys and limits."""

from __future__ import annotations

import hashlib
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from ...module_utils._contracts.gateway import TeamRules
from .._base.refusal import closest
from .._base.validation import Count, Input, OneOrMany, matching
from .service import ServedName

# Enough to tell keys apart, and too little to help anyone guess one.
KEY_ID_DIGITS = 4
# No label may hold this, so a team's second key can be listed as LABEL#2.
SECOND_KEY = "#2"


def key_digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest().upper()


def key_id(key: str) -> str:
    return key_digest(key)[:KEY_ID_DIGITS]


def _key_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("put the key in quotes, so that YAML keeps it as text")
    # A key that was read from a file, or from a vault's block, ends with a newline.
    return value.removesuffix("\n")


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Label = Annotated[str, matching(r"[\w.@-]{1,64}", "use up to 64 letters, digits, _, ., @ and - in a key's label")]
Key = Annotated[
    str,
    BeforeValidator(_key_text),
    matching(
        r"[!-~]([ -~]{0,510}[!-~])?", "a key has up to 512 printable ASCII characters, with no space at either end"
    ),
]


class Team(Input):
    keys: Annotated[list[Key], BeforeValidator(_listed), Field(min_length=1, max_length=2)]
    models: Annotated[list[ServedName], OneOrMany, Field(min_length=1)] | None = None
    requests_per_minute: Count | None = None
    requests_at_once: Count | None = None
    priority: Annotated[Literal["interactive", "batch"], BeforeValidator(_lower)] = "interactive"

    @model_validator(mode="before")
    @classmethod
    def _as_a_map(cls, value: object) -> object:
        if not isinstance(value, dict):
            return {"keys": value if isinstance(value, list) else [value]}
        if "key" in value and "keys" in value:
            raise ValueError("give either key or keys")
        given = {"keys" if name == "key" else name: item for name, item in value.items()}
        for name in given.keys() - cls.model_fields.keys():
            # The stray name is not repeated, since it may be a key that has slipped out of its place.
            meant = closest(name, cls.model_fields)
            hint = f". Did you mean {meant}?" if meant else ""
            raise ValueError(f"it has a field other than {', '.join(cls.model_fields)}{hint}")
        return given

    def rules(self) -> TeamRules:
        """Empty for a key with no limits."""
        rules = TeamRules()
        if self.models:
            rules["models"] = sorted(set(self.models))
        if self.requests_per_minute:
            rules["requests_per_minute"] = self.requests_per_minute
        if self.requests_at_once:
            rules["requests_at_once"] = self.requests_at_once
        if self.priority == "batch":
            rules["priority"] = "batch"
        return rules
