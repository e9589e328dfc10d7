"""The rules of docs/contributing.md that a test can hold."""

import ast
import importlib.util
import re
from collections import Counter, defaultdict
from graphlib import TopologicalSorter

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.versions import all_tables
from lab import ROOT

PLUGINS = ROOT / "plugins"
SOURCES = sorted(PLUGINS.rglob("*.py"))
ENGINES = PLUGINS / "plugin_utils/_engines"
# The page's two tables list the folders, each before those that may import it.
LAYERS = re.findall(r"^\| `((?:module|plugin)_utils/\w+)` \|", (ROOT / "docs/contributing.md").read_text(), re.M)
ENTRY_POINTS = ("action", "lookup", "modules")
MOST_FILES = 15
# A plugin's path is its name in tasks, so those folders stay flat.
MOST_PLUGINS = 32
# What is run or rendered for one engine alone.
ENGINES_OWN = ("roles/vllm/files/pins", "roles/vllm/templates/vllm.")
# It holds the interface that the first release did not store.
HISTORY = PLUGINS / "module_utils/_contracts/upgrade.py"


def imports(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def rank(parts):
    return len(LAYERS) if parts[0] in ENTRY_POINTS else LAYERS.index("/".join(parts[:2]))


def test_the_folders_are_those_on_the_architecture_page_and_none_is_crowded():
    folders = {"/".join(path.relative_to(PLUGINS).parts[:2]) for path in PLUGINS.glob("*_utils/**/*.py")}
    assert folders == set(LAYERS)
    sizes = Counter(str(path.parent.relative_to(PLUGINS)) for path in SOURCES if path.name != "__init__.py")
    most = dict.fromkeys(ENTRY_POINTS, MOST_PLUGINS)
    assert {folder: size for folder, size in sizes.items() if size > most.get(folder, MOST_FILES)} == {}


def test_imports_point_only_up_the_list():
    wrong = [
        f"{path.relative_to(PLUGINS)} imports {name}"
        for path in SOURCES
        for name in imports(path)
        if name.startswith("plugins.") and rank(name.split(".")[1:]) > rank(path.relative_to(PLUGINS).parts)
    ]
    assert wrong == []


def test_no_files_or_folders_import_each_other():
    """An import counts between the two siblings that hold its ends, even if it is only for type checking."""
    needs = defaultdict(set)
    for path in SOURCES:
        importer = list(path.relative_to(ROOT).with_suffix("").parts)
        for imported in (name.split(".") for name in imports(path) if name.startswith("plugins.")):
            depth = next(depth for depth in range(1, len(imported) + 1) if importer[:depth] != imported[:depth])
            needs[".".join(importer[:depth])].add(".".join(imported[:depth]))
    assert len(needs) > 100
    TopologicalSorter(needs).prepare()  # its CycleError lists the cycle


@pytest.mark.parametrize(
    ("folders", "forbidden"),
    [
        (["module_utils", "modules"], r"plugins\.plugin_utils|pydantic|yaml|jinja2"),
        (["plugin_utils/_plan"], r"ansible|os\b|time|datetime|pathlib\.Path$|subprocess|urllib"),
        (["plugin_utils/_gateway", "plugin_utils/_reports", "plugin_utils/_analysis"], r".*\._engines\.vllm"),
    ],
    ids=["hosts need only the standard library", "the planner is pure", "gateways and reports name no engine"],
)
def test_what_a_folder_may_not_import(folders, forbidden):
    paths = [path for folder in folders for path in (PLUGINS / folder).rglob("*.py")]
    assert paths
    assert [(path.name, name) for path in paths for name in imports(path) if re.match(forbidden, name)] == []


def test_no_code_outside_an_engines_folder_names_it():
    """Prose may, and so may the list of engines."""
    files = [
        path for top in ("plugins", "roles/vllm/tasks", "roles/vllm/templates") for path in (ROOT / top).rglob("*")
    ]
    others = [path for path in files if path.suffix in (".py", ".yml", ".j2") and not path.is_relative_to(ENGINES)]
    documentation = re.compile(r'(?s)r""".*?"""')
    descriptions = re.compile(r'(?s)""".*?"""')  # of the variables
    texts = {
        path: (descriptions if path.parent.name == "_settings" else documentation).sub("", path.read_text())
        for path in others
    }
    assert len(texts) > 200
    assert [path for path, text in texts.items() if re.search(r"(?i)sglang|ovms|llama[.-]?(cpp|server)", text)] == []


def test_only_the_registry_imports_from_the_folder_of_an_engine():
    folders = {path.parent.name for path in ENGINES.glob("*/__init__.py")}
    found = {
        (path.relative_to(ENGINES).parts[0], name.split(".")[3])
        for path in ENGINES.rglob("*.py")
        for name in imports(path)
        if name.startswith("plugins.plugin_utils._engines.")
    }
    crossing = {(importer, imported) for importer, imported in found if imported in folders - {importer}}
    assert crossing == {("registry.py", folder) for folder in folders}


def test_untyped_json_has_one_name():
    untyped = [path for path in SOURCES if re.search(r"(dict|Mapping)\[str, Any\]", path.read_text())]
    assert untyped == [PLUGINS / "module_utils/_contracts/raw.py"]


def test_no_action_reads_a_registered_variable_by_its_name():
    assert [path.name for path in SOURCES if "__vllm_" in path.read_text()] == []


def test_vllms_flags_variables_and_metrics_stay_in_its_own_folder():
    # systemctl, uv and Ansible have short flags of the same names.
    flags = {flag for table in all_tables() for flag in table.flags if flag.count("-") > 2}
    assert len(flags) > 200
    files = [path for top in ("plugins", "roles", "playbooks") for path in (ROOT / top).rglob("*") if path.is_file()]
    found = {}
    for path in files:
        name = str(path.relative_to(ROOT))
        if path.suffix == ".pyc" or path == HISTORY or path.is_relative_to(ENGINES) or name.startswith(ENGINES_OWN):
            continue
        code = re.sub(r'(?s)(DOCUMENTATION|EXAMPLES|RETURN) = r""".*?"""', "", path.read_text())
        words = flags & set(re.findall(r"--[\w-]+", code)) | set(re.findall(r"\bvllm:\w+|\bVLLM_\w+", code))
        found |= {name: words} if words else {}
    assert found == {}
