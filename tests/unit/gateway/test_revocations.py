"""A key that has gone stays gone, on real HAProxy."""

import tempfile
from pathlib import Path

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._base.job import host_lock
from ansible_collections.cpuserve.llm.plugins.module_utils._gateway import files
from ansible_collections.cpuserve.llm.plugins.module_utils._gateway.change import GatewayChange
from ansible_collections.cpuserve.llm.plugins.module_utils._gateway.revocations import read_revoked
from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.module_utils._system.haproxy import Haproxy
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from support import gateways, local
from support.deployment import after, deploy

NAME, BOTH, ONE = paths.FLEET_GATEWAY, {"app": "key-1", "gone": "key-2"}, {"app": "key-1", "new": "key-3"}


@pytest.fixture
def change_keys(monkeypatch):
    """Changes the keys of a running gateway as a deploy's first step does, and says which of three keys it takes."""
    port = local.free_port()

    def wanted(keys, **more):
        return gateways.gateway(
            {"h": gateways.member(address="127.0.0.1", port=1, api_keys=keys)},
            api_keys=keys,
            bind_address="127.0.0.1",
            port=port,
            **more,
        )

    def change(keys, **more):
        with (step := GatewayChange(NAME, None, check_mode=False)).alone():
            step.amend(wanted(keys, **more).amendment(files.read_state(NAME)["listener"]))
        return [Endpoint(f"http://127.0.0.1:{port}", f"key-{n}").request("/v1/models")[0] == 200 for n in (1, 2, 3)]

    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, NAME)
        folder.mkdir()
        for name, value in {
            "ETC": Path(root),
            "RUN": Path(root),
            "HOLDER": Path(root, "holder"),
            "LOCK": Path(root, "lock"),
            "GATEWAY_USER": None,
        }.items():
            monkeypatch.setattr(paths, name, value)
        monkeypatch.setattr(paths, "gateway_sockets", lambda name: Path(root, "run" if name == NAME else "run-reader"))
        for name in (NAME, paths.reader_of(NAME)):
            paths.gateway_sockets(name).mkdir()
        files.write(folder, files.completed(NAME, wanted(BOTH).files(), {}, ()))
        with local.running(["haproxy", "-W", "-db", "-S", f"{root}/run/master.sock", "-f", folder / "haproxy.cfg"]):
            local.wait_until(lambda: Endpoint.local(port).request("/health")[0] and Haproxy(NAME).workers())
            yield change


def test_a_revocation_waits_for_no_run_on_the_host_and_reloads_nothing(change_keys):
    workers = Haproxy(NAME).workers()
    with host_lock({"run": "another"}, lambda _text: None):
        assert change_keys(ONE) == [True, False, True]
    assert Haproxy(NAME).workers() == workers != []


def test_an_older_inventory_or_a_run_planned_earlier_does_not_revive_it(change_keys):
    change_keys(ONE)
    with pytest.raises(OperatorError, match=r"key of renamed .* was revoked on 20.*vllm_restore_keys=renamed"):
        change_keys(ONE | {"renamed": "key-2"})
    assert change_keys(BOTH, restore_keys=["gone"]) == [True, True, False]
    assert [entry["label"] for entry in read_revoked(NAME).values()] == ["new"]


def test_the_plan_names_each_key_and_refuses_a_revoked_one(change_keys):
    change_keys(ONE)
    found = after(deploy(api_keys=ONE))
    notes = deploy(found, api_keys=BOTH)["notes"]
    assert notes[:2] == ["This run adds the key gone.", "This run revokes the key new."]
    found["revoked"]["gateway"] = read_revoked(NAME)
    with pytest.raises(Refusal, match="The key of gone in vllm_api_keys was revoked"):
        deploy(found, api_keys=BOTH)
    assert deploy(found, api_keys=BOTH, restore_keys="gone")["change"] == "gateway"
