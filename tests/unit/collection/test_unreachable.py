"""A run goes on when a machine that it only asks for information cannot be reached."""

import pytest
import yaml

from lab import ROOT
from lab.models import write_model
from support.local import free_port
from support.plays import run_plays


@pytest.mark.parametrize("dead", ["b", "gate"])
def test_a_limited_run_plans_its_host_while_another_is_down(tmp_path, dead):
    (tmp_path / "host_vars").mkdir()
    nobody = {"ansible_connection": "ssh", "ansible_host": "127.0.0.1", "ansible_port": free_port()}
    (tmp_path / f"host_vars/{dead}.yml").write_text(yaml.safe_dump(nobody))
    variables = {"vllm_model": str(write_model(tmp_path / "model")), "vllm_kv_cache_space": "64MiB"}
    _status, output = run_plays(
        tmp_path, {"import_playbook": "cpuserve.llm.plan", "vars": variables}, options=["-l", "a"]
    )
    assert '"unreachable": true' in output
    assert "1 x 64 MiB" in output, output


def test_no_task_that_runs_once_ignores_unreachable_hosts_in_vain():
    """Ansible makes any error of such a task fatal to all hosts, unless the task ignores errors too."""
    tasks = [task for path in ROOT.glob("roles/*/tasks/*.yml") for task in yaml.safe_load(path.read_text())]
    asking = [task for task in tasks if task.get("run_once") and task.get("ignore_unreachable")]
    assert [task.get("ignore_errors") for task in asking] == [task["ignore_unreachable"] for task in asking] != []


def test_no_other_task_does_so_in_a_play_whose_errors_are_fatal():
    tasks = [task for path in ROOT.glob("roles/*/tasks/*.yml") for task in yaml.safe_load(path.read_text())]
    asking = [task for task in tasks if task.get("ignore_unreachable") and not task.get("ignore_errors")]
    assert {task.get("any_errors_fatal") for task in asking} == {False}
