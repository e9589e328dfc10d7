"""The roles inside a site's own playbook: inventories/embedded/site.yml, as it is shipped."""

import re

from lab import ROOT
from lab.benches import SERVED
from support import traffic
from support.operator import UNIT

SITE = ROOT / "inventories/embedded/site.yml"
HOSTS = ("llm-1", "llm-2")
BEFORE, AFTER, RESTART = "hold this host's alerts", "alert again", "Drain, restart and prove"
LONGER = {"vllm_max_model_len": 4096}


def story(run):
    """The hooks and restarts that changed something, or failed, in order."""
    tasks = re.findall(rf"^TASK \[[^\]]*({BEFORE}|{AFTER}|{RESTART})(.*?)(?=^TASK|^PLAY)", run.output, re.M | re.S)
    return [(name, host) for name, lines in tasks for host in re.findall(r"^(?:changed|fatal): \[(\S+)\]", lines, re.M)]


def test_check_mode_and_the_stage_tag_start_nothing(ops):
    assert ops.play(SITE, "--check", "--diff").output.count("+Nice=5") == 2
    ops.play(SITE, "--tags", "vllm_stage")
    for host in map(ops.host, HOSTS):
        assert host.check_output("ls /srv/models").startswith("lab--tiny@")
        assert not host.service(UNIT).is_running


def test_a_first_run_serves_and_runs_no_hook(ops, api):
    assert story(ops.play(SITE)) == [(RESTART, host) for host in HOSTS]
    assert traffic.ask(api, SERVED)
    assert ops.host("llm-1").check_output("ps -o ni= -p %s", ops.worker("llm-1")).strip() == "5"


def test_a_second_run_changes_nothing_and_skips_little(ops):
    run = ops.play(SITE)
    ok, skipped = map(int, re.search(r"^llm-1 +: ok=(\d+) .*skipped=(\d+)", run.output, re.M).groups())
    print(f"\nA run with nothing to do: {ok} tasks ran, and {skipped} were skipped.")
    assert (set(run.changed.values()), 2 * skipped < ok) == ({0}, True)


def test_a_change_rolls_one_host_at_a_time_between_the_hooks_and_drops_nothing(ops, api):
    with traffic.steady_load(api, SERVED, 2, at_least=50, **traffic.HALF_A_SECOND) as (answers, failures):
        run = ops.play(SITE, **LONGER)
    print(f"\nRolled from a site playbook: {answers.total()} answered, {failures.total()} failed.")
    assert (story(run), failures) == ([(step, host) for host in HOSTS for step in (BEFORE, RESTART, AFTER)], {})


def test_a_failure_stops_at_the_first_host_which_still_gets_its_second_hook(ops, api):
    before = ops.starts("llm-2")
    run = ops.fail("The last good configuration is back", SITE, vllm_extra_args=["--seed=1"], **LONGER)
    assert (story(run), ops.starts("llm-2")) == ([(step, "llm-1") for step in (BEFORE, RESTART, AFTER)], before)
    assert traffic.ask(api, SERVED)


def test_a_directive_that_systemd_does_not_know_is_refused_before_any_restart(ops):
    before = ops.starts(*HOSTS)
    ops.fail("llm-1: .*Nicer", SITE, vllm_unit_overrides={"Nicer": 5})
    assert ops.starts(*HOSTS) == before


def test_removal_takes_our_models_and_leaves_the_rest_of_the_folder(ops):
    ops.host("llm-1").check_output("mkdir /srv/models/theirs")
    ops.play("remove", vllm_remove_models=True, vllm_models_dir="/srv/models")
    assert ops.host("llm-1").check_output("ls /srv/models") == "theirs"
