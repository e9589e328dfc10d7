"""Fleet gateways that share their tables, on real HAProxy; and the settings of their floating address."""

import socket
import ssl
from contextlib import ExitStack

import openai
import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.fleet import FleetRun, fleet_gateway
from support import gateways, local, traffic, two_levels
from support.deployment import survey
from support.planning import Refusal
from support.uploads import unchecked_tls

FLOATING = {"floating_address": "192.0.2.100"}


def planned(name, members, peers=None, state=None, pattern="vllm", found=None, **settings):
    found = survey(gateways={"gateway": None, "fleet-gateway": state}, has_peer_key=bool(state), **found or {})
    run = FleetRun(pattern, set(members), gateways.outcomes(members), gateways.OPEN | settings)
    run = FleetRun(**vars(run) | {"other_gateways": ["another"], "peers": peers or {}})
    return fleet_gateway(gateways.certifier(name) if isinstance(name, str) else name, found, run)


def state_of(built):
    return {"listener": built.listener, **built.fleet_state}


def test_without_a_floating_address_gateways_share_conversations_and_counts_and_let_nobody_else_in():
    keys = two_levels.KEYS | {"other": {"key": "other-key", "requests_per_minute": 3}}
    with two_levels.fleet(1, 1, 1, api_keys=keys) as fleet, ExitStack() as stack:
        members, certifiers = (
            fleet.front.built.fleet_state["members"],
            {name: gateways.certifier(name) for name in "ab"},
        )
        own = {name: {"port": local.free_port(), "peer_port": local.free_port(), "api_keys": keys} for name in "ab"}
        for name, address in zip("ab", ("127.0.0.2", "127.0.0.3"), strict=True):
            own[name]["found"] = {"addresses": [{"interface": "lo", "address": address, "prefix": 8}]}
        peers = {name: planned(certifiers[name], members, **own[name]).peer for name in "ab"}
        a, b = (two_levels.Level(stack, planned(certifiers[name], members, peers, **own[name])) for name in "ab")
        local.wait_until(lambda: "last_status=ESTA" in a.ask("show peers"))

        chats = traffic.conversations(1, 9, 5)
        homes = [traffic.ask(a.api(), "m", chat, 1) for chat in chats]
        assert all(traffic.ask(a.api("other"), "m") for _ in range(3))
        local.wait_until(lambda: "gpc0_rate(60000)=6" in b.ask("show table teams"))
        turn = [{"role": "assistant", "content": "Yes"}, *traffic.say("More")]
        assert [traffic.ask(b.api(), "m", chat + turn, 1) for chat in chats[::-1]] == homes[::-1] != homes
        with pytest.raises(openai.RateLimitError):
            traffic.ask(b.api("other"), "m")

        plain = stack.enter_context(socket.create_connection(("127.0.0.2", own["a"]["peer_port"]), 5))
        with pytest.raises((ssl.SSLError, ConnectionError)), unchecked_tls().wrap_socket(plain) as stranger:
            stranger.recv(1)


def test_a_peer_stays_until_the_operator_says_otherwise():
    members, elsewhere = (
        {"h": gateways.member()},
        {"addresses": [{"interface": "e", "address": "192.0.2.11", "prefix": 24}]},
    )
    other = planned("b", members, found=elsewhere, **FLOATING).peer
    first = planned("a", members, {"b": other}, **FLOATING)

    def peers(checked=None, **settings):
        return list(planned("a", members, checked, state_of(first), **FLOATING, **settings).fleet_state["peers"])

    assert "        192.0.2.11\n" in first.files()["keepalived.conf"]
    assert (peers(), peers({"renamed": other})) == (["b"], ["renamed"])
    assert (
        peers({"b": None}) == peers(removed_hosts=["b"]) == peers({"b": other | {"hosts": "x", "floating": None}}) == []
    )
    again = planned("a", members, None, state_of(first), **FLOATING)
    assert again.files() == first.files() | {"peer.pem": None}
    assert "PRIVATE KEY" not in "".join(text for name, text in first.files().items() if name != "peer.pem")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"floating_address": "198.51.100.1"}, "one of this machine's networks: 192.0.2.0/24"),
        ({"floating_address": "192.0.2.10"}, "which eth0 uses"),
        ({"floating_address": "192.0.2.255"}, "which eth0 uses"),
        ({"floating_address": "llm.example.org"}, "vllm_gateway_floating_address.*write an IP address"),
        ({"floating_address": "2001:db8::1"}, "Set vllm_gateway_bind_address to ::"),
        (FLOATING | {"bind_address": "192.0.2.10"}, "Set vllm_gateway_bind_address to 0.0.0.0"),
        (FLOATING | {"peer_port": 8000}, "Set vllm_gateway_peer_port"),
    ],
)
def test_a_floating_address_that_could_not_work(settings, words):
    with pytest.raises(Refusal, match=words):
        planned("a", {"h": gateways.member()}, **settings)


def test_clients_are_not_cut_off_from_the_address_or_its_certificate():
    members = {"h": gateways.member()}
    with pytest.raises(Refusal, match=r"would give up 192\.0\.2\.100"):
        planned("a", members, state=state_of(planned("a", members, **FLOATING)))
    before = planned("a", members, allow_plain_http=None)
    found = {"own_certificates": {"gateway": "", "fleet-gateway": before.listener["own_certificate"]}}
    own = {"state": state_of(before), "found": found, "allow_plain_http": None, **FLOATING}
    with pytest.raises(Refusal, match=r"certificate is not for 192\.0\.2\.100"):
        planned("a", members, **own)
    assert "192.0.2.100" in planned("a", members, **own, allow_downtime=True).listener["certificate"]["names"]
