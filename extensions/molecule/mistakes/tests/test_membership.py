"""A host leaves a fleet gateway only because the operator has said so."""

import json

import pytest

from lab.benches import SIDE
from support.certificates import authority_of, pair

HOSTS = ["one", "three", "two"]
pytestmark = pytest.mark.usefixtures("load")


def drop(inventory, *names):
    for group in (inventory, *inventory["children"].values()):
        group["hosts"] = {name: own for name, own in group["hosts"].items() if name not in names}


def test_a_typo_in_the_gateways_hosts(ops):
    with ops.changing_nothing("door", *HOSTS):
        ops.fail("vllm_gateway_hosts is vlm, which matches no host", "deploy", vllm_gateway_hosts="vlm")
    assert "It keeps its routes to three, two" in ops.play("deploy", vllm_gateway_hosts="one,tow,thre").output
    assert ops.routes() == HOSTS


def test_a_damaged_record_of_the_gateway_that_is_then_deleted(ops):
    ops.host("door").check_output("truncate --size=100 /etc/cpuserve/fleet-gateway/gateway.json")
    ops.fail("gateway.json", "deploy", "--limit", "door")
    ops.host("door").check_output("rm /etc/cpuserve/fleet-gateway/gateway.json")
    with ops.changing_nothing("door"):
        ops.fail("It routes to one, three, two, but has lost gateway.json", "deploy", "--limit", "door")
    ops.play("deploy")
    assert ops.routes() == HOSTS


@pytest.mark.parametrize("left_out", [("two", "three"), ("door", "one")])
def test_a_slice_of_the_inventory(ops, left_out):
    """As AWX makes them: a slice lacks the other hosts altogether, and may lack the gateway."""
    with ops.edited_inventory() as inventory:
        drop(inventory, *left_out)
    ops.play("deploy", vllm_extra_env={"SLICE": left_out[0]})
    assert ops.routes() == HOSTS


def test_remove_and_then_deploy_in_one_run(ops, tmp_path):
    removal = {"import_playbook": "cpuserve.llm.remove", "vars": {"vllm_hosts": "three"}}
    (tmp_path / "site.yml").write_text(json.dumps([removal, {"import_playbook": "cpuserve.llm.deploy"}]))
    ops.play(tmp_path / "site.yml")
    assert ops.rotation("door", "fleet-gateway") == dict.fromkeys(HOSTS, "UP")


def test_remove_with_a_typo_in_the_pattern(ops):
    with ops.changing_nothing("door", *HOSTS):
        ops.fail("No host in the inventory matches thre", "remove", vllm_hosts="thre")
        assert "The fleet gateway stays" in ops.play("remove", "--limit", "thre,door").output


def test_removing_one_host_without_a_limit_leaves_the_gateway(ops):
    ops.play("remove", vllm_hosts="three")
    assert ops.routes() == ["one", "two"]
    ops.play("deploy")


def test_a_misspelt_name_of_a_model(ops):
    services = {"default": {}, "side": {"model": "lab/other", "served_names": ["hepler"]}}
    with ops.changing_nothing("door", *HOSTS):
        ops.fail(f"No host would be left to serve {SIDE}", "deploy", "--limit", "one,two", vllm_services=services)


def test_a_renamed_host(ops):
    before = ops.starts(*HOSTS)
    with ops.edited_inventory() as inventory:
        for group in (inventory, inventory["children"]["vllm"]):
            group["hosts"]["third"] = group["hosts"].pop("three")
    ops.fail("would refuse the certificate of third", "deploy")
    with ops.edited_inventory() as inventory:
        address = ops.bench.container("three").address
        inventory["children"]["vllm"]["hosts"]["third"] |= pair(
            authority_of(ops.bench), "third", address, prefix="vllm_"
        )
    ops.play("deploy")
    assert ops.routes() == ["one", "third", "two"]
    ops.inventory = ops.bench.inventory
    ops.play("deploy")
    assert (ops.routes(), ops.starts(*HOSTS)) == (HOSTS, before)
