"""What maintain decides on one machine, and when a fleet gateway may leave."""

import time

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._service import maintenance
from ansible_collections.cpuserve.llm.plugins.module_utils._service.maintenance import Maintenance, hardware_changes
from ansible_collections.cpuserve.llm.plugins.module_utils._system import upgrades
from ansible_collections.cpuserve.llm.plugins.plugin_utils._fleet.guard import require_successor
from support import planning
from support.deployment import deploy

GIB = planning.GIB
UNFINISHED, TASKS = "finish what an earlier run began", "run vllm_maintain_tasks"


def facts(memory=64 * GIB, nodes=((0, 1, 2, 3), (4, 5, 6, 7)), isa="amx", native_bf16=True):
    listed = [
        {"id": number, "cores": [[cpu] for cpu in cpus], "isolated_cores": [], "memory_bytes": memory // len(nodes)}
        for number, cpus in enumerate(nodes)
    ]
    return {"arch": "x86_64", "isa": isa, "native_bf16": native_bf16, "memory_bytes": memory, "numa_nodes": listed}


@pytest.fixture
def machine(host, monkeypatch, tmp_path):
    monkeypatch.setattr(maintenance, "read_host", facts)
    monkeypatch.setattr(maintenance, "_boot", lambda: "first")
    monkeypatch.setattr(upgrades, "REBOOT_FLAG", tmp_path / "reboot-required")
    monkeypatch.setattr(upgrades, "KERNELS", tmp_path)
    monkeypatch.setattr(upgrades, "_has_apt", lambda: True)
    host.config = host.deploy(facts=facts())
    return host


def ordered(reboot="auto", tasks="digest"):
    return Maintenance({"tasks": tasks, "reboot": reboot}, lambda _text: None)


def reasons(step):
    return step.look(check_mode=True)["reasons"]


def test_a_host_is_drained_stays_out_across_a_boot_and_comes_back_by_an_activation(machine):
    ordered().take_out(300)
    assert (machine.engines, machine.enabled, machine.cut_requests) == ({}, set(), 0)
    machine.activate(machine.config, restart=True)
    assert machine.runs(machine.config)


def test_a_later_run_repeats_only_what_was_not_done(machine, monkeypatch):
    step = ordered("always")
    step.take_out(300)
    assert reasons(step) == [UNFINISHED, TASKS, "reboot"]
    assert step.patch()
    assert reasons(step) == [UNFINISHED, "reboot"]
    monkeypatch.setattr(maintenance, "_boot", lambda: "second")
    step.take_out(300)
    assert (reasons(step), step.patch(), maintenance.forget()) == ([UNFINISHED], False, False)
    step.finish()
    assert reasons(step) == []
    assert reasons(ordered("always", "other tasks")) == [TASKS, "reboot"]
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda now=time.time(): now + maintenance.RESUME_SECONDS)  # noqa: B008
        assert reasons(step) == [TASKS, "reboot"]
    assert maintenance.forget()
    assert reasons(step) == [TASKS, "reboot"]


@pytest.mark.parametrize("sign", ["reboot-required", "vmlinuz-7.0"])
def test_a_reboot_is_due_for_the_flag_or_a_new_kernel_unless_it_is_forbidden(machine, tmp_path, sign):
    assert not ordered().patch()
    (tmp_path / sign).touch()
    assert (ordered().patch(), ordered("never").patch()) == (True, False)
    assert ordered("never").look(check_mode=True)["notes"] == ["It needs a reboot, and vllm_maintain_reboot is never."]


# As dnf 4.14 prints it.
CHECK_UPDATE = """
glibc.noarch          2.0-1.el9 lab\x20
python3.12.noarch     2.0-1.el9 lab\x20
Obsoleting Packages
new.noarch            1.0-1.el9 lab\x20
    old.noarch        1.0-1.el9 @lab
"""


def test_dnfs_upgrades_are_named_and_a_dead_repository_is_an_error(monkeypatch):
    monkeypatch.setattr(upgrades, "_has_apt", lambda: False)
    monkeypatch.setattr(upgrades, "attempt", lambda *_args: (100, CHECK_UPDATE))
    assert upgrades.available(check_mode=False) == ["glibc", "new", "python3.12"]
    monkeypatch.setattr(upgrades, "attempt", lambda *_args: (1, "Cannot download https://ops:s3cr3t@mirror/repomd.xml"))
    with pytest.raises(OperatorError, match="could not be refreshed") as failure:
        upgrades.available(check_mode=False)
    assert "s3cr3t" not in str(failure.value.details)


def test_a_note_from_a_newer_release_is_refused(machine):
    paths.MAINTENANCE.parent.mkdir(parents=True, exist_ok=True)
    paths.MAINTENANCE.write_text('{"format_version": 2}')
    with pytest.raises(OperatorError, match="Upgrade the collection"):
        reasons(ordered())


@pytest.mark.parametrize(
    ("found", "changes"),
    [
        (facts(memory=63 * GIB), []),
        (facts(memory=128 * GIB, nodes=((0, 1, 2, 3, 8), (4, 5, 6, 7))), []),
        (facts(memory=48 * GIB), ["it has 49152 MiB of memory, and had 65536"]),
        (facts(isa="avx512"), ["its instruction set is avx512, and was amx"]),
        (facts(native_bf16=False), ["it has lost its bfloat16 instructions"]),
        (facts(nodes=(range(8),)), ["NUMA node 1 lacks CPU 4-7"]),
    ],
)
def test_hardware_may_grow_but_not_shrink_or_move(found, changes):
    assert hardware_changes(deploy(facts=facts())["plan"], found) == changes


def gateway(names=("a", "b"), problems=(), reservation=None):
    return {"fleet": {"healthy": {"host": list(names)}, "problems": list(problems)}, "reservation": reservation}


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"unreachable": True}, "is unreachable"),
        (gateway(problems=["keepalived is not running."]), "is not running in full"),
        (gateway(names=["a"]), "has no healthy host of b"),
        (gateway(reservation={"playbook": "maintain", "by": "", "since": 0, "ends": None}), "is reserved by the run"),
    ],
)
def test_a_fleet_gateway_leaves_only_if_another_can_do_its_work(other, words):
    with pytest.raises(OperatorError, match=f"no other can take its clients: two {words}"):
        require_successor(gateway(), {"two": other})
    require_successor(gateway(), {"two": other, "three": gateway()})
