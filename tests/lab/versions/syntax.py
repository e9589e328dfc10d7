"""Looks names up in a package's source without importing it, since most versions cannot be imported on one machine."""

import ast
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Module:
    root: Path
    name: str

    @property
    def path(self):
        stem = self.root / self.name.replace(".", "/")
        return stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")

    def other(self, name):
        return Module(self.root, name)

    def find(self, name):
        """The module that defines the name, and its value, class or function. None for a name from outside."""
        node = _names(self).get(name)
        if not isinstance(node, tuple):
            return node and (self, node)
        statement, original = node
        package = self.name.split(".") + ([""] if self.path.name == "__init__.py" else [])
        parts = package[: -statement.level] if statement.level else []
        source = self.other(".".join(filter(None, [*parts, statement.module])))
        return source.find(original) if source.path.exists() else None

    def __getitem__(self, name):
        found = self.find(name)
        if not found:
            raise LookupError(f"{self.path} no longer has {name}. Teach tests/lab/versions where it went.")
        return found[1]

    def names(self):
        return list(_names(self))

    def keys(self, name):
        """Of a dictionary, written out or as a call with keywords."""
        node = self[name]
        if isinstance(node, ast.Call):
            spread = (key.value for keyword in node.keywords if not keyword.arg for key in keyword.value.keys)
            return [*(keyword.arg for keyword in node.keywords if keyword.arg), *spread]
        return [key.value for key in node.keys if key]

    def literals(self, node):
        """The values of a Literal, through its aliases."""
        if isinstance(node, ast.Constant):
            return [node.value]
        if isinstance(node, ast.Name):
            module, value = self.find(node.id)
            return module.literals(value)
        parts = node.elts if isinstance(node, ast.Tuple) else [node.slice]
        return [value for part in parts for value in self.literals(part)]


def method(owner, name):
    return next((node for node in owner.body if isinstance(node, ast.FunctionDef) and node.name == name), None)


@cache
def _names(module):
    names = {}
    for node in _at_run_time(ast.parse(module.path.read_text()).body):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            names[node.name] = node
        elif isinstance(node, ast.ImportFrom):
            names |= {alias.asname or alias.name: (node, alias.name) for alias in node.names}
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            names[ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)] = node.value
    return names


def _at_run_time(statements):
    for node in statements:
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            yield from node.orelse
        else:
            yield node
