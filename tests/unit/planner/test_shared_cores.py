import pytest

from support import deployment
from support.planning import EIGHT_B, ENCODER, SMALL, host, plan, refusal

LIGHT = {
    "embed": {"model": ENCODER, "cores": "shared", "served_names": "e"},
    "small": {"model": SMALL, "cores": " Shared"},
}


@pytest.mark.parametrize(("cores", "nodes", "shared"), [(2, 1, 1), (16, 1, 2), (32, 2, 4), (192, 2, 4)])
def test_light_services_have_one_small_set_and_the_rest_is_left_to_the_others(cores, nodes, shared):
    services = plan(host(256, cores, nodes=nodes), services={"chat": {"model": EIGHT_B}, **LIGHT}).services
    (embed,), (small,) = services.embed.instances, services.small.instances
    chats = {cpu for instance in services.chat.instances for cpu in instance.allowed_cpus}
    assert (embed.cpus, len(embed.cpus), len(chats)) == (small.cpus, shared, 2 * (cores - shared))
    assert chats.isdisjoint(embed.allowed_cpus)
    assert small.cpu_weight > embed.cpu_weight
    assert (embed.env.KMP_BLOCKTIME, "cpu_weight" in services.chat.instances[0]) == ("0", False)


def test_a_further_one_joins_those_that_are_deployed_and_restarts_none():
    first = {"chat": {}, "a": {"model": "/srv/encoder", "cores": "shared"}}
    before, further = deployment.deploy(services=first), {"b": {"model": "/srv/encoder2", "cores": "shared"}}
    for services in (first | further, further):
        result = deployment.deploy(deployment.after(before), services=services)
        assert result["instance_changes"] == {"b-0": "new"}
        planned = result["plan"]["services"]
        assert planned["b"]["instances"][0]["cpus"] == planned["a"]["instances"][0]["cpus"]
        assert "\nCPUWeight=" in result["stage"]["configuration"]["files"]["b-0.service"]


@pytest.mark.parametrize(
    ("options", "words"),
    [({"cores": "shared", "replicas": 2}, "one replica of one rank"), ({"cores": "some"}, "above 0, or shared")],
)
def test_refusals(options, words):
    assert words in refusal(served=SMALL, **options).text
