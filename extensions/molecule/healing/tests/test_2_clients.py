"""Clients that leave, or that idle, cost the others nothing; and large settings load."""

import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from lab.benches import API_KEY, SERVED
from support import traffic
from support.uploads import idle_connections

GATEWAYS = ("gate-12", "gate-13", "host-12", "host-13")


@pytest.mark.parametrize("name", GATEWAYS)
def test_clients_that_give_up_before_their_answer(ops, load, name):
    api = traffic.client(ops.url(name), API_KEY, ops.ca).with_options(timeout=2)

    def give_up(number):
        with pytest.raises(openai.APITimeoutError):
            (traffic.ask, traffic.stream)[number % 2](api, SERVED, extra_body={"token_seconds": 600})

    with load(name, clients=1), ThreadPoolExecutor(8) as pool:
        for _ in range(3):
            list(pool.map(give_up, range(8)))
    for host in ("host-12", "host-13", "spare"):
        for instance in ops.instances(host):
            page = ops.host(host).check_output(f"curl -s 127.0.0.1:{instance['port']}/metrics")
            assert 'vllm:num_requests_running{engine="0"} 0.0' in page


@pytest.mark.parametrize("name", GATEWAYS)
def test_more_idle_connections_than_the_gateway_takes(ops, load, name):
    with load(name), idle_connections(ops.bench.container(name).address, 8000, 2700, tls=True):
        assert traffic.stream(traffic.client(ops.url(name), API_KEY, ops.ca).with_options(timeout=10), SERVED)


def test_two_hundred_names_five_hundred_teams_and_one_request_a_minute(ops, load):
    names = [SERVED, *(f"name-{number}" for number in range(199))]
    rules = {"requests_per_minute": 1, "requests_at_once": 2, "models": names[:50]}
    keys = {"app": API_KEY} | {f"team-{number}": {"key": f"key-{number}", **rules} for number in range(499)}
    too_many = {"vllm_served_names": "{{ range(200) | map('string') | map('regex_replace', '^', inventory_hostname) }}"}
    ops.fail("served names, and the limit is 500", "plan", **too_many, vllm_allow_downtime=True)
    with load():
        ops.play("deploy", vllm_served_names=names, vllm_api_keys=keys)
        teams = [traffic.client(ops.url(name), f"key-{number}", ops.ca) for number, name in enumerate(GATEWAYS)]
        for _minute in range(2):
            for api in teams:
                assert traffic.ask(api, "name-7")
                with pytest.raises(openai.RateLimitError):
                    traffic.ask(api, "name-7")
            time.sleep(61 * (not _minute))
        ops.play("deploy")
