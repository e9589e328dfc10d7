"""What the docs name exists, and what they show is true. test_examples.py plans their YAML."""

import os
import re
from types import SimpleNamespace

import pytest
import yaml

from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from ansible_collections.cpuserve.llm.plugins.plugin_utils._reports.table import HEADINGS, fleet_table
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.workloads import Catalogue
from lab import CHAT_MODEL, ROOT, reference
from lab.benches import BENCHES
from support import tutorial
from support.deployment import after, deploy
from support.docs import PAGES, yaml_blocks
from support.planning import EIGHT_B, host, plan, plan_host
from support.tutorial_bench import HOST, readers_terminal

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
VARIABLES = {name for role in reference.ROLES for name in reference.options(role)}
GROUPS_AND_STATS = {"vllm_hosts", "vllm_plan", "vllm_status", *reference.ROLES}
TAGS = {"vllm_plan", "vllm_stage", "vllm_activate", "vllm_gateway", "vllm_monitoring"}


@every_page
def test_names_exist(page):
    text = page.read_text()
    assert set(re.findall(r"\bvllm_[a-z0-9_]+", text)) <= VARIABLES | GROUPS_AND_STATS | TAGS | {"vllm_args"}
    playbooks = {path.stem for path in (ROOT / "playbooks").iterdir()}
    assert set(re.findall(r"cpuserve\.llm\.([a-z_]+)", text)) <= {*playbooks, *reference.MODULES, *reference.ROLES}
    targets = set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M))
    assert set(re.findall(r"(?:`|\$ )make ([a-z-]+)", text)) <= targets


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            assert not anchor or anchor in anchors(target), (page, path, anchor)


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert linked >= {page.name for page in PAGES[1:]}


def test_each_column_of_the_plans_table_is_explained():
    page = (ROOT / "docs/planning.md").read_text()
    assert [heading for heading in HEADINGS if f"`{heading}`" not in page] == []


@pytest.mark.parametrize("first", ["vllm_bind_address", "vllm_api_keys"])
def test_the_recipes_that_promise_no_restart_cause_none(first):
    recipe = next(block for block in yaml_blocks(ROOT / "docs/recipes.md") if next(iter(block)) == first)
    given = {name.removeprefix("vllm_"): value for name, value in recipe.items() if "lookup(" not in str(value)}
    assert deploy(after(deploy()), **given)["instance_changes"] == {}


def test_the_example_workload_has_the_stated_length():
    catalogue = Catalogue().extended(yaml_blocks(ROOT / "docs/workloads.md")[0], "")
    planned = plan_host(
        {"host": host(), "model": EIGHT_B, "workload": "support", "caching_mode": "baseline"}, catalogue
    )
    assert planned.services["default"].request_tokens == 2528


def test_the_example_table_is_what_plan_prints():
    machines = {
        "edge-1": host(31, 8, "avx2"),
        "rack-7": host(251, 64, nodes=2),
        "arm-3": host(124, 64, "sve", native_bf16=True),
        "old-2": host(isa="none"),
    }
    hosts = {}
    for name, machine in machines.items():
        try:
            hosts[name] = {"plan": plan(machine, workload="rag"), "change": "unknown"}
        except Refusal as refusal:
            hosts[name] = {"refusal": refusal.as_dict()}
    assert fleet_table(hosts) in (ROOT / "docs/planning.md").read_text()


LESSON = """Save this as
`note.txt`:

```text
hello
```

```console
$ cd /
$ echo one \\
    two
web-1  avx2, 2 cores  bfloat16  512 MiB  new
...

web-1 answered: Paris.
```
"""
ROW = "web-1   amx, 64 cores   float32   1.5 GiB   new"
ANSWER = "web-1 answered: It is Paris"


def test_a_page_is_read_as_files_and_commands():
    assert tutorial.steps(LESSON) == [
        tutorial.File("note.txt", "hello\n"),
        tutorial.Command("cd /"),
        tutorial.Command(
            "echo one \\\n    two", {11: "web-1  avx2, 2 cores  bfloat16  512 MiB  new", 14: "web-1 answered: Paris."}
        ),
    ]


@pytest.mark.parametrize("page", ["```sh\nls\n```\n", "```console\nls\n```\n"])
def test_a_block_that_nothing_would_run_is_an_error(page):
    with pytest.raises(ValueError, match=r"(?i)line [12]"):
        tutorial.steps(page)


@pytest.mark.parametrize(
    ("lines", "found"),
    [
        (["TASK [Plan]", ROW, "", ANSWER], [ROW, ANSWER]),
        ([ROW.replace("new", "blocked"), ANSWER], [None, ANSWER]),
        ([ANSWER, ROW], [ROW, None]),
        ([ROW, "web-1 answered: "], [ROW, None]),
    ],
)
def test_output_must_match_in_words_and_order_but_not_in_numbers_or_hardware(lines, found):
    assert list(tutorial.printed_for(tutorial.steps(LESSON)[2].shown, "\n".join(lines)).values()) == found


def test_a_run_that_changes_something_does_not_pass_for_one_that_changes_nothing():
    assert tutorial.printed_for({0: "a : ok=9 changed=0"}, "a : ok=9 changed=2") == {0: None}


def test_recording_replaces_the_lines_of_output_and_nothing_else():
    reworded = ROW.replace("new", "added")
    printed = tutorial.printed_for(tutorial.steps(LESSON)[2].shown, f"TASK [Plan]\n{reworded}\nPLAY RECAP", 0.7)
    assert tutorial.rewritten(LESSON, printed) == LESSON.replace(LESSON.split("\n")[11], reworded)


def test_a_terminal_keeps_its_folder_and_environment_and_reports_a_failure_in_a_pipe(tmp_path):
    terminal = tutorial.Terminal(tmp_path, {"PATH": os.environ["PATH"]})
    terminal.run("mkdir inner && cd inner && export WORD='a=b c'")
    assert terminal.run("false | cat").returncode == 1
    assert terminal.run('echo "$WORD"; pwd').stdout == f"a=b c\n{tmp_path}/inner\n"


def test_the_readers_terminal_reaches_only_the_bench_and_leaves_the_model_to_the_page(tmp_path):
    containers = BENCHES["tutorial"].containers
    bench = SimpleNamespace(name=containers[0].name, containers=containers, inventory=tmp_path / "inventory.yml")
    group = {"vars": {"vllm_model": "other", "vllm_kv_cache_space": 1, "vllm_release_url": "mirror"}}
    lab = {"vars": {"ansible_user": "ops"}, "hosts": {"tutorial": {"ansible_port": 1}}, "children": {"vllm": group}}
    bench.inventory.write_text(yaml.safe_dump({"all": lab}))
    terminal = readers_terminal(bench, tmp_path)

    given = yaml.safe_load((tmp_path / f"host_vars/{HOST}.yml").read_text())
    assert given == {"ansible_user": "ops", "ansible_port": 1, "vllm_release_url": "mirror"}
    # With -G, ssh prints its settings and does not connect.
    assert {"hostname 127.0.0.1", f"port {containers[0].ssh_port}"} <= {
        *terminal.run(f"ssh -G {HOST}").stdout.split("\n")
    }
    assert terminal.run("test -f cpuserve-llm/galaxy.yml && python3 -c 'import venv'").returncode == 0
    assert not {"PYTHONPATH", "ANSIBLE_COLLECTIONS_PATH"} & terminal.environment.keys()


def test_the_tutorial_names_only_the_host_and_the_model_that_its_bench_has():
    files = [
        step for step in tutorial.steps((ROOT / "docs/tutorial.md").read_text()) if isinstance(step, tutorial.File)
    ]
    groups = [yaml.safe_load(file.text)["vllm"] for file in files if file.name == "hosts.yml"]
    assert {(*group["hosts"], group["vars"]["vllm_model"]) for group in groups} == {(HOST, CHAT_MODEL)}


def test_the_tutorials_tables_have_the_shape_that_plan_prints():
    planned = deploy(facts=host(8, 2, "avx2"), kv_cache_space="1GiB")
    steps = tutorial.steps((ROOT / "docs/tutorial.md").read_text())
    shown = next(step.shown for step in steps if isinstance(step, tutorial.Command) and step.text.endswith(".plan"))
    assert [*map(tutorial.shape, shown.values())] == [*map(tutorial.shape, fleet_table({HOST: planned}).splitlines())]
