"""What users may rely on, as one short sentence for each promise, so that a removal is a missing line."""

import ast
import json
import re
from pathlib import Path

import yaml

PUBLIC_MODULES = Path(__file__).with_name("public_modules.yml")
# Its keys are the engine's settings, not fields of ours.
OPAQUE = ("env",)


def declared(collection):
    """The promises that the files of a collection state."""
    yield from (f"playbook {path.stem}" for path in collection.glob("playbooks/[!_]*.yml"))
    for role in collection.glob("roles/[!_]*"):
        yield from _role(role)
    for module in collection.glob("plugins/modules/[!_]*.py"):
        yield from _module(module)
    for path in (*collection.glob("roles/*/tasks/**/*.yml"), *collection.glob("playbooks/*.yml")):
        yield from (f"set_stats {name}" for name in _stats(yaml.safe_load(path.read_text())))


def _role(role):
    yield f"role {role.name}"
    for name, value in yaml.safe_load((role / "defaults/main.yml").read_text()).items():
        yield f"role {role.name} sets {name} to {json.dumps(value)}"
    specs = yaml.safe_load((role / "meta/argument_specs.yml").read_text())["argument_specs"]
    yield from (f"role {role.name} entry point {name}" for name in specs if (role / f"tasks/{name}.yml").exists())
    yield from _options(f"role {role.name} variable", specs["main"]["options"])


def _module(path):
    assignments = (node for node in ast.parse(path.read_text()).body if isinstance(node, ast.Assign))
    texts = {node.targets[0].id: node.value for node in assignments}
    documentation, returns = (yaml.safe_load(texts[name].value) for name in ("DOCUMENTATION", "RETURN"))
    yield f"module {path.stem}"
    yield from _options(f"module {path.stem} option", documentation["options"])
    yield from _documented_returns(f"module {path.stem} documents ", returns)


def _options(owner, options):
    for name, option in options.items():
        # An option that becomes required breaks those who left it out. The reverse breaks nobody.
        yield f"{owner} {name}"
        if not option.get("required"):
            yield f"{owner} {name} defaults to {json.dumps(option.get('default'))}"
        yield from (f"{owner} {name} accepts {choice}" for choice in option.get("choices", ()))
        yield from _options(f"{owner} {name}", option.get("suboptions") or option.get("options") or {})


def _documented_returns(prefix, values):
    for name, value in values.items():
        yield f"{prefix}{name}"
        yield from (f"{prefix}{name} as {choice}" for choice in value.get("choices", ()))
        yield from _documented_returns(f"{prefix}{name}.", value.get("contains", {}))


def _stats(node):
    if isinstance(node, list):
        for item in node:
            yield from _stats(item)
    elif isinstance(node, dict):
        for key, value in node.items():
            yield from value["data"] if key == "ansible.builtin.set_stats" else _stats(value)


def key_paths(value, opaque=OPAQUE, prefix=""):
    """Such as services.default.instances[].port."""
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, opaque, f"{prefix}[]")}
    paths = set()
    for key, inner in value.items() if isinstance(value, dict) else ():
        path = f"{prefix}.{key}" if prefix else key
        paths |= {path} if key in opaque else {path, *key_paths(inner, opaque, path)}
    return paths


def returned(results):
    """``results`` maps a module's name to what it really returned."""
    for module, result in results.items():
        own = {key: result[key] for key in ("ansible_facts", "model", "plan") if key in result}
        yield from (f"module {module} returns {path}" for path in key_paths(own))


def routes(gateway, haproxy_config):
    for name, section in re.findall(r"^frontend (\S+)\n((?:[ \t#].*\n|\n)*)", haproxy_config, re.M):
        rules = re.sub(r"^\s*#.*", "", section, flags=re.M)
        for method, paths in re.findall(r"(?:METH_(\w+) \{ )?\bpath((?: /\S+)+)", rules):
            yield from (f"{gateway} routes {method or 'GET'} {path} for {name}" for path in paths.split())


def metrics(page):
    yield from (f"metric {name} is a {kind}" for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", page, re.M))
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", page, re.M):
        yield from (f"metric {name} has the label {label}" for label in re.findall(r'(\w+)="', labels))


def monitoring(files):
    """``files`` maps a path in the monitoring folder to its text."""
    for path, text in files.items():
        if path.startswith("targets/"):
            labels = (label for target in json.loads(text) for label in target["labels"])
            yield from (f"scrape targets have the label {label}" for label in labels)
        if path.startswith("rules/"):
            for rule in (rule for group in yaml.safe_load(text)["groups"] for rule in group["rules"]):
                name = f"alert {rule['alert']}" if "alert" in rule else f"recording rule {rule['record']}"
                yield name
                yield from (f"{name} has the label {label}" for label in rule.get("labels", ()))


def units(names):
    return (f"unit {name}" for name in names)
