"""The type of JSON or YAML from outside, before anything has checked it."""

from __future__ import annotations

from typing import Any

# An object whose keys someone else chose: a model's config.json, an operator's file, or a task's options.
RawJson = dict[str, Any]
