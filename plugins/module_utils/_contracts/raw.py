"""The one name for JSON that nothing has checked yet."""

from __future__ import annotations

from typing import Any

# A JSON object from outside: a model's config, an engine's reply, or the options that Ansible hands over.
# Code that receives one gives it a named type as soon as it can.
RawJson = dict[str, Any]
