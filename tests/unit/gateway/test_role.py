"""The gateway role's own variables and tasks, under real Ansible, as far as they go without changing a host."""

import json
import subprocess
import sys

import pytest
import yaml

from lab import BUILD
from support.deployment import deploy, survey
from support.gateways import OPEN

ROLE = BUILD / "collections/ansible_collections/cpuserve/llm/roles/vllm_gateway"
INVENTORY = "[vllm]\na\nb\n[vllm_gateway]\ngate\n[all:vars]\nansible_connection=local\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("ANSIBLE_COLLECTIONS_PATH", str(BUILD / "collections"))
    monkeypatch.setenv("ANSIBLE_REMOTE_TEMP", str(tmp_path / "remote"))
    monkeypatch.setenv("ANSIBLE_PYTHON_INTERPRETER", sys.executable)

    def run(*plays, options=()):
        (tmp_path / "hosts").write_text(INVENTORY)
        (tmp_path / "site.yml").write_text(json.dumps([{"gather_facts": False, **play} for play in plays]))
        command = ["ansible-playbook", "-i", "hosts", "site.yml", *options]
        done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


def check_fleet(run, hosts_address, extra_config):
    """Only host a has been planned."""
    planned = deploy(**OPEN | {"bind_address": hosts_address}) | {"address": "192.0.2.1"}
    _survey, check = yaml.safe_load((ROLE / "tasks/plan.yml").read_text())
    variables = {f"vllm_{name}": value for name, value in OPEN.items()} | {"vllm_gateway_extra_config": extra_config}
    return run(
        {"hosts": "a", "tasks": [{"set_fact": {"__vllm_plan": planned}}]},
        {
            "hosts": "gate",
            "vars_files": [str(ROLE / "defaults/main.yml"), str(ROLE / "vars/main.yml")],
            "vars": {**variables, "__vllm_gateway_found": survey()},
            "tasks": [check],
        },
    )


def test_the_check_sees_the_plans_of_other_hosts(run):
    status, output = check_fleet(run, "127.0.0.1", None)
    assert (status, "a listens on 127.0.0.1 alone" in output) == (2, True), output


def test_the_check_asks_haproxy_about_the_operators_lines(run):
    status, output = check_fleet(run, "0.0.0.0", {"frontend": "http-request deny if { src 192.0.2.9 }"})
    assert status == 0, output
    status, output = check_fleet(run, "0.0.0.0", {"backend": ["http-request set-header X 'hunter2"]})
    assert (status, "[line 1 of backend]: unmatched quote" in output, "hunter2" in output) == (2, True, False), output


@pytest.mark.parametrize(("packages", "includes"), [([], False), (["haproxy"], True)])
def test_a_prepared_host_skips_one_task(run, packages, includes):
    found = survey(users=["cpuserve-gateway"], selinux=False, selinux_module=None)
    found["needrestart_rule"] = (ROLE / "files/needrestart/cpuserve.conf").read_text()
    task = {
        "include_role": {"name": "cpuserve.llm.vllm_gateway", "tasks_from": "packages"},
        "vars": {"__vllm_gateway_packages": packages, "__vllm_gateway_survey": found},
    }
    status, output = run({"hosts": "gate", "tasks": [task]}, options=["--check"])
    assert (status, "would be installed" in output, "skipped=1 " in output) == (0, includes, not includes), output
