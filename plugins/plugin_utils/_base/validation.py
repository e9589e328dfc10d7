"""Field types shared by all operator input, and pydantic's errors put in an operator's words."""

from __future__ import annotations

import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from ...module_utils._base.secrets import SECRET_NAME
from .refusal import Refusal, did_you_mean
from .units import parse_size

Checked = TypeVar("Checked", bound=BaseModel)
MOST_ERRORS_SHOWN = 5


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("write a whole number")
    return value


def _one_line(text: str) -> str:
    if re.search("[\x00-\x1f\x7f\x85\u2028\u2029\ud800-\udfff]", text):
        raise ValueError("remove the newline or other control character")
    return text


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


Count = Annotated[int, BeforeValidator(_not_boolean), Field(gt=0, le=1 << 31)]
Whole = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0, le=1 << 31)]
Size = Annotated[int, BeforeValidator(parse_size)]
Line = Annotated[str, AfterValidator(_one_line)]
OneOrMany = BeforeValidator(_listed)


class Input(BaseModel):
    """Operator input: an unknown key is an error, and null or an empty string means unset."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key in values:
            if key not in cls.model_fields:
                raise ValueError(f"{key!s:.60} is not a known key. {did_you_mean(key, cls.model_fields)}")
        return {key: value for key, value in values.items() if value is not None and value != ""}


def validated(model: type[Checked], values: Any, where: str = "", code: str = "invalid_setting") -> Checked:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = [_problem(item, where) for item in error.errors()[:MOST_ERRORS_SHOWN]]
        raise Refusal(code, " ".join(dict.fromkeys(problems))) from None


def _problem(error: Any, where: str) -> str:
    path = where + ".".join(map(str, error["loc"]))
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    message = re.sub(r"a valid dictionary( or instance of \w+)?", "a map of keys and values", message)
    if error["type"] == "missing":
        return f"{path} is required."
    # The token in first_token_ms is no credential.
    names = [str(part) for part in error["loc"] if not str(part).endswith("_ms")]
    secret = any(SECRET_NAME.search(name) or name.endswith(("_env", "_args", "_url")) for name in names)
    value = "" if secret or isinstance(error["input"], dict) else f" is {error['input']!r:.80}"
    subject = f"{path.rstrip('.')}{value}"
    return f"{subject + ': ' if subject else ''}{message}{'' if message.endswith('?') else '.'}"
