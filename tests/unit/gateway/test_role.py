"""The gateway role's own variables and tasks, under real Ansible, as far as they go without changing a host."""

import pytest
import yaml

from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.members import outcome_of
from support.deployment import deploy, survey
from support.gateways import OPEN
from support.plays import ROLES, run_plays

ROLE = ROLES / "vllm_gateway"


def check_fleet(tmp_path, hosts_address, extra_config):
    """Only host a has been planned."""
    planned = deploy(**OPEN | {"bind_address": hosts_address}) | {"address": "192.0.2.1"}
    planned["outcome"] = outcome_of("a", planned)
    _survey, check = yaml.safe_load((ROLE / "tasks/plan.yml").read_text())
    variables = {f"vllm_{name}": value for name, value in OPEN.items()} | {"vllm_gateway_extra_config": extra_config}
    return run_plays(
        tmp_path,
        {"hosts": "a", "tasks": [{"set_fact": {"__vllm_plan": planned}}]},
        {
            "hosts": "gate",
            "vars_files": [str(ROLE / "defaults/main.yml"), str(ROLE / "vars/main.yml")],
            "vars": {**variables, "__vllm_gateway_found": survey()},
            "tasks": [check],
        },
    )


def test_the_check_sees_the_plans_of_other_hosts(tmp_path):
    status, output = check_fleet(tmp_path, "127.0.0.1", None)
    assert (status, "a listens on 127.0.0.1 alone" in output) == (2, True), output


def test_the_check_asks_haproxy_about_the_operators_lines(tmp_path):
    status, output = check_fleet(tmp_path, "0.0.0.0", {"frontend": "http-request deny if { src 192.0.2.9 }"})
    assert status == 0, output
    status, output = check_fleet(tmp_path, "0.0.0.0", {"backend": ["http-request set-header X 'hunter2"]})
    assert (status, "[line 1 of backend]: unmatched quote" in output, "hunter2" in output) == (2, True, False), output


@pytest.mark.parametrize(("packages", "includes"), [([], False), (["haproxy"], True)])
def test_a_prepared_host_skips_one_task(tmp_path, packages, includes):
    found = survey(users=["cpuserve-gateway"], selinux=False, selinux_checksum=None)
    found["needrestart_rule"] = (ROLE / "files/needrestart/cpuserve.conf").read_text()
    task = {
        "include_role": {"name": "cpuserve.llm.vllm_gateway", "tasks_from": "packages", "apply": {"tags": ["ours"]}},
        "tags": ["ours"],
        "vars": {"__vllm_gateway_packages": packages, "__vllm_gateway_survey": found},
    }
    status, output = run_plays(tmp_path, {"hosts": "gate", "tasks": [task]}, options=["--check", "--tags=ours"])
    assert (status, "would be installed" in output, "skipped=1 " in output) == (0, includes, not includes), output
