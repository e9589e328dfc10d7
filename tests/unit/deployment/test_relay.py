"""The relay, through the launcher of OpenVINO Model Server, around a program that echoes what it is asked."""

import http.client
import json
import os
import socket
import sys
import time

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.module_utils._system.metrics import Metrics
from ansible_collections.cpuserve.llm.plugins.module_utils._system.team_usage import usage_in
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.registry import find_engine
from support.local import free_port, running, wait_until

SERVER = """
import json, os, pathlib, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

flags = dict(word.split("=") for word in sys.argv[1:])

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.answer(b"own_metric 1\\n")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        seen = {"flags": flags, "body": body, "library": os.environ["LD_LIBRARY_PATH"]}
        self.answer(body.get("reply", json.dumps(seen)).encode(), body.get("stream"), self.path == "/endless")
        if self.path == "/endless":
            self.rfile.read()
            pathlib.Path(flags["--model_path"], "cancelled").touch()

    def answer(self, text, streams=False, goes_on=False):
        self.send_response(200 if self.headers["Authorization"] == "Bearer " + os.environ["API_KEY"] else 401)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.send_header("Content-Length", len(text) + goes_on)
        self.end_headers()
        self.wfile.write(text)

ThreadingHTTPServer(("127.0.0.1", int(flags["--rest_port"])), Handler).serve_forever()
"""


def ask(connection, body=b"{}"):
    try:
        connection.request("POST", "/v1/completions", body)
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    except OSError:
        connection.close()
        return 0, None


def to(port):
    return http.client.HTTPConnection("127.0.0.1", int(port), 30)


@pytest.fixture
def port(tmp_path):
    files = {"bin/ovms": f"#!{sys.executable}{SERVER}", "model/graph.pbtxt": "", "model/weights": "w"}
    files |= {
        "model/config.json": '{"max_position_embeddings": 8192}',
        **find_engine("ovms").overlay(False, "")["code"],
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "bin/ovms").chmod(0o755)
    port = free_port()
    words = [tmp_path / "model", tmp_path / "view", "--longest=99", "--a=b", f"--rest_port={port}"]
    env = {"CPUSERVE_PROGRAM": tmp_path, "CPUSERVE_TOOLS": "off", "CPUSERVE_USAGE_DIR": tmp_path}
    with running([sys.executable, "-m", "cpuserve_ovms", *words], cwd=tmp_path, env=env):
        wait_until(lambda: ask(to(port))[0] == 200)
        yield port


def test_the_server_is_shown_the_planned_length(port, tmp_path):
    _status, seen = ask(to(port))
    assert (seen["library"], seen["flags"]["--a"]) == (f"{tmp_path}/lib", "b")
    assert seen["flags"]["--model_path"] == f"{tmp_path}/view"
    shown = {path.name: path.read_text() for path in (tmp_path / "view").iterdir()}
    assert shown == {"config.json": '{"max_position_embeddings": 99}', "weights": "w"}


def test_each_request_of_ours_gets_the_key_and_the_servers_own_port_needs_it(port):
    kept = to(port)
    bodies = [json.dumps({"prompt": "x" * size}).encode() for size in (1, 3_000_000, 2)]
    # The last comes in chunks.
    answers = [ask(kept, body) for body in (*bodies[:2], iter([bodies[2][:5], bodies[2][5:]]))]
    assert [(status, len(seen["body"]["prompt"])) for status, seen in answers] == [(200, 1), (200, 3_000_000), (200, 2)]
    assert ask(to(answers[0][1]["flags"]["--rest_port"]))[0] == 401


def test_the_guards_rules_hold(port):
    status, answer = ask(to(port), b'{"tools": [{}]}')
    assert (status, "vllm_tool_parser" in answer["error"]["message"]) == (400, True)


def events(*payloads):
    return "".join(f"data: {json.dumps(payload)}\n\n" for payload in payloads)


TOKEN, OPENAI = {"choices": [{"text": "a"}]}, {"prompt_tokens": 7, "completion_tokens": 2}
ANTHROPIC = {"message": {"usage": {"input_tokens": 3, "cache_read_input_tokens": 4}}}, {"usage": {"output_tokens": 2}}


@pytest.mark.parametrize(
    ("path", "body", "hidden"),
    [
        ("/v1/completions", {"reply": json.dumps({"usage": OPENAI})}, ""),
        ("/v1/completions", {"stream": True, "reply": events(TOKEN)}, events({"choices": [], "usage": OPENAI})),
        ("/v1/messages", {"stream": True, "reply": events(*ANTHROPIC)}, ""),
        ("/v1/responses", {"stream": True, "reply": events({"response": {"usage": {"input_tokens": 7}}}, {})}, ""),
    ],
)
def test_tokens_are_counted_by_team_and_the_client_gets_only_what_it_asked_for(port, tmp_path, path, body, hidden):
    connection, headers = to(port), {"x-cpuserve-team": 'a "team"', "x-cpuserve-name": "m%201"}
    connection.request("POST", path, json.dumps(body | {"reply": body["reply"] + hidden}), headers)
    assert connection.getresponse().read().decode() == body["reply"]

    def page():
        return Metrics(Endpoint.local(port).request("/metrics")[1])

    wait_until(lambda: any(row["answer_tokens"] for row in usage_in(page())))
    (row,) = usage_in(page())
    assert (row["team"], row["model"], row["prompt_tokens"], row["answer_tokens"]) == ('a "team"', "m 1", 7, 2)
    assert page().total("own_metric") == 1
    assert json.loads((tmp_path / "0.jsonl").read_text().splitlines()[-1]) | {"refusals": 0} == row


@pytest.mark.skipif(os.getuid() != 0, reason="only root can open a socket as another user")
def test_another_user_is_refused(port):
    stranger = to(port)
    os.seteuid(65534)
    try:
        stranger.sock = socket.socket()
    finally:
        os.seteuid(0)
    stranger.sock.connect(("127.0.0.1", port))
    status, answer = ask(stranger, b"x" * 3_000_000)
    assert (status, answer["error"]["code"]) == (403, "forbidden")


def test_an_answer_streams_and_ends_when_its_caller_hangs_up(port, tmp_path):
    connection = to(port)
    connection.request("POST", "/endless", b"{}")
    with connection.sock.dup() as line, connection.getresponse() as response:
        assert response.read(1) == b"{"
        # Such as the body of a GET, or a line break after a body. It is no hang-up.
        line.sendall(b"\r\n")
        time.sleep(0.5)
        assert not (tmp_path / "view/cancelled").exists()
    wait_until((tmp_path / "view/cancelled").exists)
