"""Turns a step's result, or its failure, into a module's answer."""

from __future__ import annotations

from typing import Any, Callable

from .errors import OperatorError


def outcome(step: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The step's result, or its failure as a result."""
    try:
        return step()
    except OperatorError as error:
        return {"failed": True, "msg": error.text, **error.details}
    except OSError as error:
        return {"failed": True, "msg": f"{error}. Put that right, and run again to carry on."}


def finish(module: Any, result: dict[str, Any]) -> None:
    (module.fail_json if result.pop("failed", False) else module.exit_json)(**result)
