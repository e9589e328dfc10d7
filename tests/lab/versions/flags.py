"""The flags of `vllm serve`. vLLM derives most of them from its config classes' annotations, and so does this."""

import ast
from dataclasses import dataclass, field

from lab.versions.syntax import Module, method

TAKES = {"+": "many", "?": "optional"}
KINDS = {"int": "int", "float": "float", "json.loads": "json", "optional_type(json.loads)": "json"}
COLLECTIONS = {"list", "set", "tuple"}


@dataclass
class Hints:
    """The members of an annotation's union."""

    names: set = field(default_factory=set)
    literals: list = field(default_factory=list)
    element: "Hints | None" = None
    keys: list | None = None


def serve_flags(tree):
    engine = Module(tree, "vllm.engine.arg_utils")
    serve = Module(tree, "vllm.entrypoints.cli.serve")
    front_end, make_parser = serve.find("make_arg_parser")
    sizes = _numbers_with_suffixes(engine)
    flags = _front_end_flags(front_end, sizes)
    flags |= _added_flags(front_end, make_parser, sizes)
    for owner in ("EngineArgs", "AsyncEngineArgs"):
        flags |= _added_flags(engine, method(engine[owner], "add_cli_args"), sizes)
    return dict(sorted(flags.items()))


def registered_names(tree):
    """Values that vLLM looks up in a registry once it has parsed them. A plugin may add more."""
    registries = {
        "--tool-call-parser": ("vllm.tool_parsers", "_TOOL_PARSERS_TO_REGISTER"),
        "--reasoning-parser": ("vllm.reasoning", "_REASONING_PARSERS_TO_REGISTER"),
        "--load-format": ("vllm.model_executor.model_loader", "_LOAD_FORMAT_TO_MODEL_LOADER"),
    }
    return {flag: sorted(Module(tree, module).keys(name)) for flag, (module, name) in registries.items()}


def _numbers_with_suffixes(engine):
    sets = (node for node in ast.walk(engine["_compute_kwargs"]) if isinstance(node, ast.Assign))
    named = next(node.value for node in sets if ast.unparse(node.targets[0]) == "human_readable_int_args")
    return {"max_model_len", *ast.literal_eval(named)}


def _front_end_flags(module, sizes):
    fields = _fields(module, module["FrontendArgs"])
    options = {name: _field_options(name, *where, sizes) for name, where in fields.items()}
    for owner in ("BaseFrontendArgs", "FrontendArgs"):
        for node in ast.walk(method(module[owner], "_customize_cli_kwargs")):
            _customise(node, {"frontend_kwargs": options})
    return {"--" + name.replace("_", "-"): _flag([], given) for name, given in options.items()}


def _added_flags(module, function, sizes):
    flags, variables = {}, {}
    statements = (node for node in ast.walk(function) if isinstance(node, ast.Assign | ast.Expr))
    for node in sorted(statements, key=lambda node: node.lineno):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            variables[node.targets[0].id] = _evaluate(node.value, module, variables, sizes)
        elif isinstance(node.value, ast.Call) and ast.unparse(node.value.func).endswith(".add_argument"):
            names = sorted((name.value for name in node.value.args), key=lambda name: not name.startswith("--"))
            options = {}
            for keyword in node.value.keywords:
                if keyword.arg:
                    options |= _option(keyword.arg, keyword.value, module)
                else:
                    options |= _evaluate(keyword.value, module, variables, sizes)
            if names[0].startswith("--"):
                flags[names[0]] = _flag(names[1:], options)
        else:
            _customise(node, variables)
    return flags


def _evaluate(node, module, variables, sizes):
    """The few expressions with which vLLM picks one field's options out of get_kwargs(SomeConfig)."""
    if isinstance(node, ast.Name):
        return variables.get(node.id)
    if isinstance(node, ast.Subscript):
        return _evaluate(node.value, module, variables, sizes)[node.slice.value]
    if isinstance(node, ast.Dict):
        return _evaluate(node.values[0], module, variables, sizes)
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "get_kwargs":
        fields = _fields(*module.find(node.args[0].id))
        return {name: _field_options(name, *where, sizes) for name, where in fields.items()}
    return None


def _customise(node, variables):
    """Follows `options["field"]["type"] = ...` and `del options["field"]["nargs"]`."""
    if not isinstance(node, ast.Assign | ast.Delete) or not isinstance(node.targets[0], ast.Subscript):
        return
    target = node.targets[0]
    options = _evaluate(target.value, None, variables, None)
    if isinstance(node, ast.Delete):
        options.pop(target.slice.value, None)
    elif target.slice.value == "type":
        options["type"] = ast.unparse(node.value)
        if isinstance(node.value, ast.Lambda):
            options.pop("choices", None)  # it tidies the spelling first, so more than the choices pass


def _option(name, node, module):
    if name == "choices":
        if isinstance(node, ast.Call):
            return {name: module.literals(node.args[0])}
        return {name: ast.literal_eval(node)} if isinstance(node, ast.List) else {}
    return {name: node.value if isinstance(node, ast.Constant) else ast.unparse(node)}


def _flag(aliases, options):
    action = options.get("action", "")
    if action.endswith(("BooleanOptionalAction", "store_true")):
        flag = {"aliases": aliases, "takes": "nothing", "negatable": action != "store_true"}
    else:
        nargs, kind = options.get("nargs"), KINDS.get(options.get("type"))
        flag = {
            "aliases": aliases,
            "takes": "many" if isinstance(nargs, int) else TAKES.get(nargs, "one"),
            "kind": kind,
            "optional": kind and options.get("optional", "optional_type" in options["type"]),
            "choices": sorted(map(str, options.get("choices", []))),
            "keys": options.get("keys") if kind == "json" else None,
        }
    return {key: value for key, value in flag.items() if value}


def _fields(module, owner):
    """Name -> the module and annotation of each field of a dataclass, with those that it inherits."""
    fields = {}
    for base in owner.bases:
        found = module.find(ast.unparse(base))
        fields |= _fields(*found) if found else {}
    for node in owner.body:
        if isinstance(node, ast.AnnAssign) and not ast.unparse(node.annotation).startswith("ClassVar"):
            fields[node.target.id] = (module, node.annotation)
    return fields


def _field_options(name, module, annotation, sizes):
    hints = _hints(module, annotation, Hints())
    return _typed_options(name, hints, sizes) | {"optional": "None" in hints.names}


def _typed_options(name, hints, sizes):
    if hints.keys is not None:
        return {"type": "json.loads", "keys": sorted(hints.keys)}
    if hints.names == {"bool", "str", "None"}:
        return {"nargs": "?"}
    if "bool" in hints.names:
        return {"action": "BooleanOptionalAction"}
    many = {"nargs": "+"} if hints.element and not hints.literals else {}
    value = hints.element if many else hints
    if value.literals:
        choices = [*value.literals, *(["None"] if "None" in hints.names else [])]
        kind = {"type": "int"} if isinstance(value.literals[0], int) else {}
        return many | kind | ({} if "str" in value.names else {"choices": choices})
    if many and len(value.names) > 1:
        return many
    if "int" in value.names:
        return many | ({} if name in sizes else {"type": "int"})
    if "float" in value.names:
        return many | {"type": "float"}
    return many | ({"type": "json.loads"} if "dict" in value.names and "str" not in value.names else {})


def _hints(module, node, hints):
    head = ast.unparse(node.value if isinstance(node, ast.Subscript) else node)
    inner = getattr(node, "slice", None)
    arguments = inner.elts if isinstance(inner, ast.Tuple) else [inner]
    if isinstance(node, ast.BinOp):
        return _hints(module, node.right, _hints(module, node.left, hints))
    if head == "Literal":
        hints.literals += module.literals(node)
    elif head in ("Annotated", "SkipValidation"):
        _hints(module, arguments[0], hints)
    elif head in COLLECTIONS and inner:
        hints.element = _hints(module, arguments[0], Hints())
    elif found := module.find(head):
        _definition_hints(*found, hints)
    else:
        hints.names.add(head)
    return hints


def _definition_hints(module, node, hints):
    if not isinstance(node, ast.ClassDef):
        _hints(module, node, hints)
    elif any(ast.unparse(mark).startswith(("config", "dataclass")) for mark in node.decorator_list):
        # Only vLLM's own decorator forbids a key that is no field.
        strict = any(ast.unparse(mark).startswith("config") for mark in node.decorator_list)
        hints.keys = list(_fields(module, node)) if strict else []
    else:
        hints.names.add("dict" if any(ast.unparse(base).startswith("dict") for base in node.bases) else node.name)
