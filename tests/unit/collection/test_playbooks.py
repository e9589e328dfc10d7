"""The public plugins and the plan playbook through real Ansible, whose tagged values plain dicts would hide."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml

from lab import BUILD, ROOT, reference, release, shapes
from lab.mirror import serving
from lab.models import publish, write_model
from support.deployment import IMAGE
from support.docs import yaml_blocks
from support.planning import host

TASKS = """
- hosts: localhost
  gather_facts: false
  tasks:
    - cpuserve.llm.host_facts:
    - cpuserve.llm.model_info: {model: "{{ playbook_dir }}/model"}
      register: info
    - cpuserve.llm.plan:
        host: "{{ ansible_facts['cpuserve_host'] }}"
        model: "{{ info.model }}"
        workloads_file: workloads.yml
        workload: mine
        concurrency: "{{ 2 * 2 }}"
      register: result
    - cpuserve.llm.plan:
        host: {arch: x86_64, isa: amx, physical_cores: 8, memory_bytes: 16GiB}
        model: "{{ info.model }}"
        block_size: 100
      register: refused
      ignore_errors: true
    - assert:
        that:
          - result.plan.services.default.max_model_len == 640
          - result.plan.services.default.instances[0].max_requests == 4
          - refused is failed and refused.refusal.suggestions[0].block_size == 128
"""


def ansible(folder, *arguments, **env):
    env = os.environ | {"ANSIBLE_COLLECTIONS_PATH": str(BUILD / "collections"), "ANSIBLE_NOCOLOR": "1"} | env
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(arguments, cwd=folder, env=env, text=True, **streams)
    assert release.deprecations(done.stdout) == []
    return done.returncode, done.stdout


def plan_fleet(folder, hosts, **variables):
    (folder / "hosts.yml").write_text(yaml.safe_dump({"vllm": {"hosts": hosts, "vars": variables}}))
    command = ["ansible-playbook", "-i", "hosts.yml", "cpuserve.llm.plan"]
    status, output = ansible(folder, *command, ANSIBLE_SHOW_CUSTOM_STATS="1")
    assert (folder / "vllm-report/plan.json").exists(), output
    return status, output, json.loads((folder / "vllm-report/plan.json").read_text())["hosts"]


def test_the_three_plugins_in_a_playbook(tmp_path):
    write_model(tmp_path / "model")
    (tmp_path / "workloads.yml").write_text("workloads: {mine: {isl: 200, osl: 100}}")
    (tmp_path / "tasks.yml").write_text(TASKS)
    status, output = ansible(tmp_path, "ansible-playbook", "tasks.yml")
    assert status == 0, output


def test_the_tasks_in_the_docs_run(tmp_path):
    tasks = next(block for block in yaml_blocks(ROOT / "docs/planning.md") if isinstance(block, list))
    del tasks[0]["cpuserve.llm.host_facts"]["root"]
    (tmp_path / "tasks.yml").write_text(yaml.safe_dump([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
    publish(tmp_path, tasks[1]["cpuserve.llm.model_info"]["model"])
    with serving(tmp_path) as mirror:
        status, output = ansible(tmp_path, "ansible-playbook", "tasks.yml", HF_ENDPOINT=mirror.url)
    assert (status, "ok=3" in output) == (0, True), output


def test_plan_goes_on_past_refused_and_unreachable_hosts_and_can_be_repeated_from_its_report(tmp_path):
    hosts = {
        "away": {"ansible_host": "127.0.0.1", "ansible_port": 1},
        "old": {"vllm_host_facts": host(isa="none")},
        "rack": {"vllm_host_facts": host(251, 64, nodes=2, cpu_model="<script>alert(1)</script>")},
    }
    model = str(write_model(tmp_path / "model", shapes.EIGHT_B, files={"model.safetensors": None}))
    status, output, planned = plan_fleet(tmp_path, hosts, vllm_model=model, vllm_workload="rag")
    assert status != 0
    for line in (
        "away  unreachable",
        "old   refused: The CPU has no AVX2",
        "2 x 31 cores  bfloat16     8192  2 x 50 GiB",
    ):
        assert line in output
    assert output.partition("CUSTOM STATS")[0].count("The CPU has no AVX2") == 1
    assert '"refused": 1' in output.partition("CUSTOM STATS")[2]
    page = (tmp_path / "vllm-report/plan.html").read_text()
    assert ("<script" in page, "http" in page, page.count('class="bar"')) == (False, False, 2)

    again = {"rack": {"vllm_host_facts": "vllm-report/plan.json"}}
    status, _output, replanned = plan_fleet(tmp_path, again, vllm_model=model, vllm_workload="rag")
    assert (status, replanned["rack"]["plan"]) == (0, planned["rack"]["plan"])


def what_if(tmp_path):
    variables = {"vllm_model": str(write_model(tmp_path / "model")), "vllm_host_facts": host()}
    inventory = {"vllm": {"hosts": {f"host-{number}": None for number in range(3)}, "vars": variables}}
    (tmp_path / "hosts.yml").write_text(yaml.safe_dump(inventory))
    return ["ansible-playbook", "-i", "hosts.yml"]


def test_the_wrapper_for_awx_plans_every_host_even_where_the_default_strategy_is_free(tmp_path):
    wrapper = next(block for block in yaml_blocks(ROOT / "docs/installation.md") if isinstance(block, list))
    (tmp_path / "site.yml").write_text(yaml.safe_dump(wrapper).replace(".deploy", ".plan"))
    status, output = ansible(tmp_path, *what_if(tmp_path), "site.yml", "--forks=1", ANSIBLE_STRATEGY="free")
    planned = json.loads((tmp_path / "vllm-report/plan.json").read_text())["hosts"]
    assert (status, ["plan" in one for one in planned.values()], output.count("KV CACHE")) == (0, [True] * 3, 1)


def test_secrets_may_be_inline_vault_values_and_a_wrong_type_does_not_print_them(tmp_path):
    (tmp_path / "password").write_text("vault")
    vault = "--vault-password-file=password"
    secret = "!vault" + ansible(tmp_path, "ansible-vault", "encrypt_string", vault, "s3cr3t")[1].partition("!vault")[2]
    for keys, wanted in (("\n  app: ", 0), ("", 2)):
        (tmp_path / "secrets.yml").write_text(f"vllm_hf_token: {secret}\nvllm_api_keys: {keys}{secret}")
        status, output = ansible(tmp_path, *what_if(tmp_path), vault, "-e@secrets.yml", "cpuserve.llm.plan", "-vvv")
        assert (status, "s3cr3t" in output) == (wanted, False), output


@pytest.mark.parametrize("playbook", ["plan", "remove"])
def test_a_pattern_that_matches_no_host_is_an_error(tmp_path, playbook):
    status, output = ansible(tmp_path, *what_if(tmp_path), f"cpuserve.llm.{playbook}", "-e", "vllm_hosts=hots-1")
    assert (status != 0, "No host in the inventory matches hots-1" in output) == (True, True), output


def test_a_misspelt_variable_gets_one_warning_wherever_it_is_set(tmp_path):
    command = what_if(tmp_path)
    (tmp_path / "host_vars").mkdir()
    (tmp_path / "host_vars/host-2.yml").write_text("vllm_wokload: rag")
    status, output = ansible(tmp_path, *command, "cpuserve.llm.plan", "-e", "vllm_concurency=4")
    warnings = re.findall(r"(host-\d): (\w+) is not a variable .*? Did you mean (\w+)", " ".join(output.split()))
    assert (status, warnings) == (
        0,
        [("host-0", "vllm_concurency", "vllm_concurrency"), ("host-2", "vllm_wokload", "vllm_workload")],
    )


@pytest.mark.parametrize(("text", "words"), [(None, "does not exist"), ("- hosts: all", "not a YAML list of tasks")])
def test_a_hook_that_could_not_run_is_refused_by_the_plan(tmp_path, text, words):
    if text:
        (tmp_path / "hook.yml").write_text(text)
    status, output = ansible(tmp_path, *what_if(tmp_path), "cpuserve.llm.plan", "-e", "vllm_after_restart=hook.yml")
    assert (status, words in output) == (2, True), output


def test_a_blocked_plan_shows_its_sizes_and_fails(tmp_path):
    variables = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
    # Nothing but a key is missing for certain. The plan changes nothing on this machine.
    variables |= {"vllm_model": str(write_model(tmp_path / "model")), "vllm_bind_address": "0.0.0.0"}
    # This machine may be one that gets an image.
    variables |= {"vllm_image": IMAGE}
    status, output, planned = plan_fleet(tmp_path, {"here": None}, **variables)
    assert (status, planned["here"]["change"], output.count("with no key")) == (2, "blocked", 1), output


def test_every_play_names_the_linear_strategy():
    plays = [play for path in (ROOT / "playbooks").iterdir() for play in yaml.safe_load(path.read_text())]
    assert {play.get("strategy") for play in plays if "hosts" in play} == {"linear"}


def test_the_role_refuses_an_operators_play_with_the_free_strategy(tmp_path):
    role = {"import_role": {"name": "cpuserve.llm.vllm", "tasks_from": "plan"}}
    play = {"hosts": "vllm", "strategy": "free", "gather_facts": False, "vars": {"__vllm_playbook": "plan"}}
    (tmp_path / "site.yml").write_text(yaml.safe_dump([play | {"tasks": [role]}]))
    status, output = ansible(tmp_path, *what_if(tmp_path), "site.yml")
    assert (status, "Set strategy: linear on this play." in output) == (2, True)


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "inventories").iterdir()))
def test_each_example_inventory_plans(tmp_path, example):
    for name in (
        "Qwen/Qwen3-4B-Instruct-2507",
        "meta-llama/Llama-3.2-3B-Instruct",
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    ):
        publish(tmp_path, name)
    publish(tmp_path, "sentence-transformers/all-MiniLM-L6-v2", config=shapes.ENCODER)
    publish(tmp_path, "cross-encoder/ms-marco-MiniLM-L6-v2", config=shapes.ENCODER)
    keys = {f"{name}_KEY": name for name in ("SUPPORT_BOT", "OPS", "SUPPORT", "SEARCH", "REPORTS")}
    overrides = {"vllm_bundle": None} | (
        {} if example in ("what-if", "buying", "choosing") else {"vllm_host_facts": host()}
    )
    with serving(tmp_path) as mirror:
        command = [
            "ansible-playbook",
            "-i",
            ROOT / "inventories" / example / "hosts.yml",
            "cpuserve.llm.plan",
            "-e",
            json.dumps(overrides),
        ]
        status, output = ansible(tmp_path, *command, HF_ENDPOINT=mirror.url, **keys)
    assert status == 0, output
    if example == "choosing":
        rankings = json.loads((tmp_path / "vllm-report/candidates.json").read_text())["rankings"]
        assert [(len(one["candidates"]), "fit" in one["candidates"][0]) for one in rankings] == [(10, True)] * 4
        return
    gateways = json.loads((tmp_path / "vllm-report/plan.json").read_text())["fleet_gateways"]
    assert list(gateways.values()) == (
        [{"address": "0.0.0.0", "port": 8000}] if example in ("mixed-fleet", "embedded") else []
    )
    asked = [path for path, _headers in mirror.requests if "/revision/" in path]
    assert len(asked) == len(set(asked)) > 0


def test_the_public_plugins_and_roles_have_documentation(tmp_path):
    for kind, names in (("module", reference.MODULES), ("role", reference.ROLES)):
        status, output = ansible(
            tmp_path, "ansible-doc", "--json", "-t", kind, *(f"cpuserve.llm.{name}" for name in names)
        )
        assert (status, len(json.loads(output[output.index("{") :]))) == (0, len(names))
