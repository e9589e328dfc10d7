"""An adapter from the Hub is added, replaced and dropped on a fleet that is in use."""

from lab import models, wheels
from lab.benches import SERVED
from support import traffic


def adapter_folders(ops):
    return ops.host("one").check_output("ls /var/lib/cpuserve/models | grep sql || true").split()


def test_an_adapter_changes_without_a_failed_request(ops, api, load):
    first = models.publish_adapter(wheels.MIRROR, "lab/sql")
    ops.play("deploy", vllm_adapters={"a-sql": "lab/sql"})
    assert {"a-sql", SERVED} <= {model.id for model in api.models.list()}
    second = models.publish_adapter(wheels.MIRROR, "lab/sql", "second", rank=16)
    with traffic.unbroken_load(api, ["a-sql"]):
        assert set(ops.play("deploy", vllm_adapters={"a-sql": "lab/sql"}).changed.values()) == {0}
        ops.play("deploy", vllm_adapters={"a-sql": f"lab/sql@{second}"})
    # The first stays for a rollback.
    assert {name.partition("@")[2][:7] for name in adapter_folders(ops)} == {first[:7], second[:7]}
    ops.play("deploy")
    assert "a-sql" not in {model.id for model in api.models.list()}
