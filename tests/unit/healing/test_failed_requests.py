"""What gateways do about requests that an engine fails, and about hosts that are stale. With real HAProxy."""

import openai
import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.fleet import FleetRun, fleet_gateway
from support import contract, gateways, local, traffic, two_levels
from support.deployment import survey

LARGE = {"padding": "x" * 100_000}


def alive(fleet):
    return sum(
        Endpoint.local(one["port"]).request("/v1/completions", {"max_tokens": 1})[0] == 200 for one in fleet.instances
    )


def harm(api, send, fault="crash", **extra):
    with pytest.raises(openai.APIError) as caught:
        send(api, "m", extra_body={"fault": fault, **extra})
    return caught.value.code


@pytest.mark.parametrize(
    ("replicas", "send", "extra"),
    [((2, 2), traffic.ask, {}), ((1, 1, 1, 1), traffic.stream, {}), ((4,), traffic.stream, LARGE)],
    ids=["pairs", "single replicas, streamed", "one host, large"],
)
def test_a_request_that_breaks_an_engine_is_not_retried_and_is_soon_refused(replicas, send, extra):
    with two_levels.fleet(*replicas) as fleet:
        api = fleet.front.api().with_options(max_retries=2)
        harm(api, send, **extra)
        assert alive(fleet) == 3
        local.wait_until(lambda: sum(host.servers_up() for host in fleet.hosts) == 3)
        codes = [harm(api, send, **extra) for _ in range(13)]
        assert (codes[1:], alive(fleet) >= 2) == (["breaks_engine"] * 12, True)
        assert all(traffic.stream(fleet.front.api("other"), "m") for _ in range(8))


def test_the_standin_fails_as_the_real_engine_does():
    with two_levels.fleet(1, api_keys={}) as fleet:
        answers = (contract.first_answer(fleet.hosts[0].url, "m", stream, fault="sicken") for stream in (False, True))
        contract.check_failure(*answers)


@pytest.mark.parametrize("replicas", [(2,), (1, 1)])
def test_it_never_gets_the_last_replica(replicas):
    with two_levels.fleet(*replicas) as fleet:
        codes = [harm(fleet.front.api(), traffic.stream) for _ in range(5)]
        assert (codes[1:], alive(fleet)) == (["breaks_engine"] * 4, 1)


def test_requests_that_fail_everywhere_take_no_replica_out():
    with two_levels.fleet(1) as fleet, traffic.unbroken_load(fleet.front.api("other"), ["m"], 1):
        codes = [harm(fleet.front.api(), traffic.ask, "its own", number=number) for number in range(5)]
        assert (codes, fleet.front.total("chkdown"), fleet.hosts[0].total("chkdown")) == (["500"] * 5, 0, 0)


def test_a_request_that_has_had_an_answer_is_not_blamed_for_a_sick_replica():
    with two_levels.fleet(2) as fleet:
        api = fleet.front.api().with_options(max_retries=3)
        assert traffic.ask(api, "m")
        Endpoint.local(fleet.instances[0]["port"]).request("/v1/completions", {"fault": "sicken"})
        assert all(traffic.ask(api, "m") for _ in range(3))
        assert fleet.hosts[0].ask("show failures").startswith("default-0 ")


@pytest.mark.parametrize(
    "stale",
    [{"app": "app-key"}, two_levels.KEYS | {"other": {"key": "other-key", "models": ["n"]}}],
    ids=["key", "rule"],
)
def test_a_host_that_lacks_a_key_gets_only_the_other_keys(stale):
    with two_levels.fleet(1, 1, 1, keys={0: stale}) as fleet:

        def ports(label, **extra):
            answers = traffic.burst(fleet.front.api(label), "m", 9, 20, **extra)
            return {int(answer.split()[0].partition(":")[2]) for answer in answers}

        everywhere = [instance["port"] for instance in fleet.instances]
        assert (ports("app"), ports("other", **LARGE)) == (set(everywhere), set(everywhere[1:]))
        assert fleet.front.built.notes == [
            "host-0 lacks the key other, and gets no requests that need it. Deploy that host."
        ]


@pytest.mark.parametrize(
    ("missed", "model", "serving"),
    [([], "new", "ab"), (["b"], "old", "ab"), (["b"], "new", "a"), (["a", "b"], "new", "ab")],
)
def test_a_host_that_has_missed_a_new_model_is_left_out(missed, model, serving):
    members = {name: gateways.member(address=f"192.0.2.{ord(name)}") for name in "ab"}
    members["a"]["offers"][0]["model"], members["b"]["offers"][0]["model"] = model, "old"
    state = {"listener": members["a"]["listener"], "has_ca": False, "hosts": "vllm", "members": members}

    def after(run):
        found = survey(gateways={"gateway": None, "fleet-gateway": state})
        built = fleet_gateway(gateways.certifier(), found, run)
        state.update(built.fleet_state)
        return "".join(server.name for server in built.pools[0].servers if server.enabled)

    assert after(FleetRun("vllm", {"a", "b"}, {}, missed=missed)) == after(FleetRun("vllm", {"a", "b"}, {})) == serving
    assert after(FleetRun("vllm", {"a", "b"}, gateways.outcomes(members))) == "ab"
