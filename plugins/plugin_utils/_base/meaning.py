"""A file less its comments, so that a change of wording restarts nothing."""

from __future__ import annotations

import ast


def settings_in(text: str) -> list[str]:
    """The lines of a unit, an environment file or a list of pins that have any effect."""
    return [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]


def code_in(source: str) -> list[str]:
    """The lines of a Python file, less its docstrings too. Each Python version would print its syntax tree anew."""
    statements = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Expr))
    docstrings = [node for node in statements if isinstance(node.value, ast.Constant)]
    skipped = {number for node in docstrings for number in range(node.lineno, (node.end_lineno or 0) + 1)}
    return settings_in("\n".join(line for number, line in enumerate(source.splitlines(), 1) if number not in skipped))


def cpp_code_in(source: str) -> list[str]:
    """The lines of a C++ file, less those that are only a comment."""
    return [line for line in source.splitlines() if line.strip() and not line.lstrip().startswith("//")]
