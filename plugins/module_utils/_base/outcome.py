"""Turns a step's result, or its failure, into a module's answer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Callable

from .errors import OperatorError

if TYPE_CHECKING:
    from ansible.module_utils.basic import AnsibleModule

# Any of the typed results in _contracts, on its way to Ansible.
Answer = Mapping[str, object]


def outcome(step: Callable[[], Answer]) -> Answer:
    """The step's result, or its failure as a result."""
    try:
        return step()
    except OperatorError as error:
        return {"failed": True, "msg": error.text, **error.details}
    except OSError as error:
        return {"failed": True, "msg": f"{error}. Put that right, and run again to carry on."}


def finish(module: AnsibleModule, answer: Answer) -> None:
    result = dict(answer)
    (module.fail_json if result.pop("failed", False) else module.exit_json)(**result)
