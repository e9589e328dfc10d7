"""Teams, request ids, origins and routes, on real HAProxy at both levels."""

import http.client
import json
import re
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import h2.connection
import h2.events
import httpx2
import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.module_utils._system.metrics import Metrics
from ansible_collections.cpuserve.llm.plugins.module_utils._system.team_usage import usage_in
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.interface import ROUTES, interface_for
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.gateway import host_gateway
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.members import member_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.planner import Deployed
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.gateway import GatewaySettings
from lab import shapes
from support import gateways, local, planning
from support.servers import serving

ODD, CHAT, ORIGIN = 'org/a "é" 100%\\', "/v1/chat/completions", "https://chat.example.org"
TEAMS = {
    "ops": "ops-key",
    "-search": {"keys": ["old-key", "new-key"], "models": ["embedder", ODD]},
    "slow": {"key": "slow-key", "requests_per_minute": 5},
    "rare": {"key": "rare-key", "requests_per_minute": 1},
    "narrow": {"key": "narrow-key", "requests_at_once": 1},
    "jobs": {"key": "jobs-key", "priority": "Batch"},
}
SERVICES = {
    "chat": {"model": planning.SMALL, "served_names": ["chat", ODD], "concurrency": 2},
    "embed": {"model": planning.ENCODER, "served_names": ["embedder"]},
    "speech": {"model": planning.model(shapes.WHISPER), "served_names": ["speech"]},
}
LARGE = "x" * 100_000


class Echo(BaseHTTPRequestHandler):
    """Answers with the headers that it got. A request with the header Hold first waits to be let go."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] and len(self.rfile.read(int(self.rfile.readline(), 16) + 2)) > 2:
            pass
        self.server.arrived.append(self.headers["x-cpuserve-team"])
        if self.headers["Hold"]:
            self.server.releases.acquire(timeout=30)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({**self.headers, "port": self.server.server_port}).encode())

    def log_message(self, *_args):
        pass


@contextmanager
def both_levels(**settings):
    with ExitStack() as stack:
        engines = {name: stack.enter_context(serving(ThreadingHTTPServer(("127.0.0.1", 0), Echo))) for name in SERVICES}
        for engine in engines.values():
            engine.arrived, engine.releases = [], threading.Semaphore(0)
        ports = Deployed(ports={f"{name}-0": engine.server_port for name, engine in engines.items()})
        plan = planning.plan_host({"host": planning.host(), "services": SERVICES}, deployed=ports)
        shared = {"api_keys": TEAMS, "cors_origins": "HTTPS://Chat.example.org:443/", "bind_address": "127.0.0.1"}
        shared |= {"metrics_bind_address": "127.0.0.1", **settings}
        own = shared | {"port": local.free_port(), "metrics_port": local.free_port()}
        listener = GatewaySettings(**own).listener()
        planned = {"plan": plan, "states": {}, "listener": listener, "address": "here", "keeps_gateway": False}
        member = member_of("gate", "127.0.0.1", listener, plan)
        fleet = gateways.gateway({"gate": member}, port=local.free_port(), metrics_port=local.free_port(), **shared)
        levels = {}
        for name, built in (("host", host_gateway(planned, own)), ("fleet", fleet)):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            stack.enter_context(local.haproxy(built, folder))
            levels[name] = SimpleNamespace(**built.listener, log=folder / "log", engines=engines, levels=levels)
        yield levels


@pytest.fixture(scope="module")
def levels():
    with both_levels() as running:
        yield running


@pytest.fixture(params=["host", "fleet"])
def front(request, levels):
    return levels[request.param]


@pytest.fixture(params=["host", "fleet"])
def unused_front(request):
    with both_levels() as running:
        yield running[request.param]


def call(front, key="ops-key", model="chat", path=CHAT, method="POST", text="", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", front.port, timeout=30)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    body = json.dumps({"text": text, "model": model}) if method == "POST" else None
    connection.request(method, path, body, headers | ({"Authorization": f"Bearer {key}"} if key else {}))
    response = connection.getresponse()
    content = response.read()
    response.json = json.loads(content) if content.startswith(b"{") else {}
    response.error = response.json.get("error", {}).get("code")
    return response


def usage(front):
    page = Metrics(Endpoint.local(front.metrics_port).request("/metrics/refusals")[1])
    return {(row["team"], row["model"]): row["refusals"] for row in usage_in(page)}


@pytest.mark.parametrize("key", ["old-key", "new-key"])
def test_a_key_sees_only_its_own_models(front, key):
    def get(path, key=key):
        return call(front, key, path=path, method="GET")

    assert {model["id"] for model in get("/v1/models").json["data"]} == {"embedder", ODD}
    assert len(get("/v1/models", "ops-key").json["data"]) == 4
    for spelling in (quote(ODD), quote(ODD, safe="")):
        assert get(f"/v1/models/{spelling}").json["id"] == ODD
    assert get("/v1/models/chat", "ops-key").json["id"] == "chat"
    assert get("/v1/models/chat").error == get("/v1/models/none", "ops-key").error == "model_not_found"


@pytest.mark.parametrize("text", ["", LARGE], ids=["small", "large"])
def test_a_key_may_use_only_its_own_models(front, text):
    reply = call(front, "new-key", ODD, text=text, x_cpuserve_team="ops").json
    assert (reply["x-cpuserve-team"], reply["x-cpuserve-name"]) == ("-search", quote(ODD))
    assert [call(front, "new-key", model, text=text).error for model in ("chat", None)] == ["model_not_found"] * 2
    local.wait_until(lambda: "key=-search#2 " in front.log.read_text())


def test_a_team_gets_its_requests_a_minute_however_many_it_sends(unused_front):
    replies = [call(unused_front, "slow-key", text=LARGE * (number % 2)) for number in range(50)]
    assert [reply.status for reply in replies] == [200] * 5 + [429] * 45
    assert (replies[-1].json["error"]["type"], replies[-1].getheader("Retry-After")) == ("rate_limit_error", "60")
    assert "5 requests a minute" in replies[-1].json["error"]["message"]
    assert call(unused_front).status == 200
    # A large request is refused before it is read, and so with no model.
    assert usage(unused_front) == {("slow", "chat"): 22, ("slow", ""): 23}


def test_a_limit_of_one_lets_a_request_in_again_in_the_next_minute(monkeypatch):
    """Here a minute lasts two seconds."""
    write = local.write_gateway

    def with_short_minutes(gateway, folder):
        write(gateway, folder)
        config = folder / "haproxy.cfg"
        config.write_text(config.read_text().replace("gpc0_rate(60s)", "gpc0_rate(2s)"))

    monkeypatch.setattr(local, "write_gateway", with_short_minutes)
    with both_levels() as levels:
        assert call(levels["host"], "rare-key").status == 200
        time.sleep(2.1)
        assert call(levels["host"], "rare-key").status == 200


def test_a_host_holds_a_team_to_its_limit_whichever_way_it_comes():
    with both_levels() as levels:
        assert [call(levels[level], "slow-key").status for level in ("host", "fleet") * 4] == [200] * 5 + [429] * 3


@pytest.mark.parametrize("text", ["", LARGE], ids=["small", "large"])
def test_requests_at_once(front, text):
    engine = front.engines["chat"]
    engine.arrived.clear()
    with ThreadPoolExecutor() as pool:
        held = pool.submit(call, front, "narrow-key", text=text, hold="yes")
        local.wait_until(lambda: engine.arrived)
        assert (call(front, "narrow-key").error, call(front).status) == ("too_many_at_once", 200)
        engine.releases.release()
        assert held.result().status == 200
    assert [call(front, "narrow-key", text=text).status for _ in range(30)] == [200] * 30


def test_interactive_requests_pass_batch_ones_and_find_room_in_the_queue(front):
    engine, metrics = front.engines["chat"], Endpoint.local(front.metrics_port)
    engine.arrived.clear()
    with ThreadPoolExecutor(8) as pool:

        def send(key):
            def taken():
                return len(engine.arrived) + Metrics(metrics.request("/metrics")[1]).total(queue)

            queue = "haproxy_backend_current_queue"
            before, reply = taken(), pool.submit(call, front, key, hold="yes")
            local.wait_until(lambda: taken() > before)
            return reply

        replies = [send("jobs-key") for _ in range(4)]
        assert call(front, "jobs-key").error == "queue_full"
        replies += [send("ops-key") for _ in range(2)]
        for served in range(3, 7):
            engine.releases.release()
            local.wait_until(lambda served=served: len(engine.arrived) == served)
        engine.releases.release(2)
    assert engine.arrived == ["jobs", "jobs", "ops", "ops", "jobs", "jobs"]
    assert {reply.result().status for reply in replies} == {200}


@pytest.mark.parametrize("text", ["", LARGE], ids=["small", "large"])
def test_one_id_stands_in_the_response_in_both_logs_and_before_the_engine(levels, text):
    reply = call(levels["fleet"], text=text, x_request_id="no spaces, please")
    assert re.fullmatch(r"[0-9a-f-]{36}", reply.getheader("x-request-id"))
    assert reply.json["x-request-id"] == reply.getheader("x-request-id")
    local.wait_until(lambda: all(f"id={reply.json['x-request-id']}" in one.log.read_text() for one in levels.values()))
    assert call(levels["fleet"], x_request_id="my-own-id-1").getheader("x-request-id") == "my-own-id-1"


def test_refusals_have_an_id_and_no_client_can_make_up_a_series(unused_front):
    replies = [
        call(unused_front, "wrong"),
        call(unused_front, model="made-up"),
        call(unused_front, model=ODD, path="/score"),
    ]
    assert [reply.status for reply in replies] == [401, 404, 404]
    assert len({reply.getheader("x-request-id") for reply in replies} - {None}) == 3
    assert usage(unused_front) == {("", ""): 1, ("ops", ""): 1, ("ops", ODD): 1}


def test_only_a_named_origin_may_call(front):
    def ask_leave(origin):
        asked = {"access_control_request_method": "POST", "access_control_request_headers": "authorization, x-os"}
        return call(front, None, method="OPTIONS", origin=origin, **asked)

    leave = ask_leave(ORIGIN)
    assert (leave.status, leave.getheader("access-control-allow-headers")) == (204, "authorization, x-os")
    for reply in (
        leave,
        call(front, origin=ORIGIN),
        call(front, "wrong", origin=ORIGIN),
        call(front, origin=ORIGIN, text=LARGE),
    ):
        assert reply.getheader("access-control-allow-origin") == ORIGIN
    for other in (f"{ORIGIN}.evil.example", "null", "http://chat.example.org"):
        assert ask_leave(other).status == 401
        reply = call(front, origin=other)
        assert (reply.getheader("access-control-allow-origin"), reply.json.get("origin")) == (None, None)


@pytest.mark.parametrize(("api", "model"), [("chat", "chat"), ("embedding", "embedder"), ("transcription", "speech")])
def test_a_model_has_the_routes_of_its_kind_and_each_needs_a_key(front, api, model):
    for path in {path for paths in ROUTES.values() for path in paths}:
        assert call(front, model=model, path=path).error == (None if path in ROUTES[api] else "unknown_url")
        assert call(front, None, model, path).status == 401
    assert call(front, None, path=f"/v1/models/{model}", method="GET").status == 401


@pytest.mark.parametrize("size", [10, 20 << 20])
@pytest.mark.parametrize("model_first", [True, False])
def test_a_recording_is_routed_by_its_form(front, size, model_first):
    decoy = b'\r\n--x\r\nContent-Disposition: form-data; name="model"\r\n\r\nchat\r\n{"model": "chat"}'
    parts = [("model", (None, "speech")), ("file", ("model", decoy + bytes(size)))]
    url, key = f"http://127.0.0.1:{front.port}/v1/audio/transcriptions", {"x-api-key": "ops-key"}
    reply = httpx2.post(url, files=parts[:: 1 if model_first else -1], headers=key, timeout=30, trust_env=False)
    assert reply.json()["port"] == front.engines["speech"].server_port


@pytest.mark.parametrize("least_bytes", [0, 100_000])
def test_the_proof_of_a_transcriber_is_routed(front, least_bytes):
    proof = interface_for("transcription")["proof"]
    endpoint = Endpoint(f"http://127.0.0.1:{front.port}", "ops-key", least_bytes=least_bytes)
    assert endpoint.request(proof["path"], {"model": "speech"}, form=proof["form"])[0] == 200


def status_over_http2(port, body):
    """httpx would wait to send the rest of a body that has already been refused."""
    client = h2.connection.H2Connection()
    client.initiate_connection()
    request = {":method": "POST", ":scheme": "http", ":authority": "llm", ":path": "/v1/embeddings"}
    client.send_headers(1, [*request.items(), ("authorization", "Bearer new-key")])
    with socket.create_connection(("127.0.0.1", port), timeout=30) as channel:
        while True:
            while body and (size := min(client.local_flow_control_window(1), client.max_outbound_frame_size)):
                client.send_data(1, body[:size], end_stream=size >= len(body))
                body = body[size:]
            channel.sendall(client.data_to_send())
            received = channel.recv(1 << 16)
            assert received
            for event in client.receive_data(received):
                if isinstance(event, h2.events.ResponseReceived):
                    return int(dict(event.headers)[b":status"])
                if isinstance(event, h2.events.StreamReset):
                    return "reset"


@pytest.mark.parametrize(
    ("padding", "last", "outcomes"),
    # If the reader's refusal comes while HAProxy is still writing to it, HAProxy resets the client's stream.
    [(100_000, "chat", {404}), (100_000, "embedder", {200}), (2 << 20, "embedder", {413, "reset"})],
)
def test_a_body_of_no_stated_length_is_read_whole_over_http2(padding, last, outcomes):
    body = b'{"model": "embedder", "input": "%s", "model": "%s"}' % (b"x" * padding, last.encode())
    with both_levels(max_request_size="1MiB") as running:
        for front in running.values():
            assert status_over_http2(front.port, body) in outcomes
        assert len(front.engines["embed"].arrived) == 2 * (outcomes == {200})


def test_the_engine_hears_whose_request_it_is_and_its_limit_whatever_the_client_says(front):
    forged = {"x_cpuserve_key_label": "ops", "x_cpuserve_at_once": "99"}
    replies = [call(front, key, **forged).json for key in ("narrow-key", "jobs-key")]
    told = [(reply["x-cpuserve-key-label"], reply.get("x-cpuserve-at-once")) for reply in replies]
    assert told == [("narrow", "1"), ("jobs", "")]
