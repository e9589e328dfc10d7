import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from ansible_collections.cpuserve.llm.plugins.module_utils._downloads import Client
from ansible_collections.cpuserve.llm.plugins.module_utils._errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._model import sources
from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._service.download import download_model
from lab.mirror import Mirror, serving
from lab.models import publish

NAME = "lab/tiny"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "RETRY_PAUSES", ())
    with serving(tmp_path) as server:
        server.commit = publish(tmp_path, NAME, files={f"{number}.json": b"{}" for number in range(6)})
        server.hub = lambda name=NAME, revision=None, token=None: sources.Hub(
            name, revision, token, {"HF_ENDPOINT": server.url}
        )
        yield server


def download(mirror, folder):
    hub = mirror.hub()
    download_model(
        hub, folder, [file for file in hub.files() if file["path"] == "model.safetensors"], lambda _text: None
    )
    return (folder / "model.safetensors").read_bytes()


def test_a_model_is_sized_from_ranges_of_every_listed_page(mirror):
    info = describe(mirror.hub())
    assert (info["revision"], info["weight_bytes"], len(info["files"])) == (mirror.commit, 1024 * 256 * 2, 9)
    ranges = [headers["Range"] for path, headers in mirror.requests if path.endswith(".safetensors")]
    assert max(int(wanted.rpartition("-")[2]) for wanted in ranges) < 1000


def test_an_old_revision_stays_reachable(mirror, tmp_path):
    newer = publish(tmp_path, NAME, "second", rows=8)
    assert (mirror.hub().revision, describe(mirror.hub(revision=mirror.commit))["parameters"]) == (newer, 1024 * 256)


def test_each_denial_names_its_fix(mirror, tmp_path):
    (tmp_path / "hub" / NAME / "token").write_text("hf_right")
    for options, words in [
        ({"name": "lab/nothing"}, "lab/nothing was not found.*Check its spelling"),
        ({"name": "not a name"}, "neither a Hub id"),
        ({"revision": "v9"}, "no revision v9"),
        ({}, "is gated.*set vllm_hf_token"),
        ({"token": "hf_wrong"}, "give vllm_hf_token access"),
    ]:
        with pytest.raises(OperatorError, match=words):
            describe(mirror.hub(**options))
    assert describe(mirror.hub(token="hf_right\n"))["has_weights"]


def test_a_private_authority_is_trusted_only_when_named(mirror, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Mirror(tmp_path) as secure:
        secure.socket = context.wrap_socket(secure.socket, server_side=True)
        threading.Thread(target=secure.serve_forever, args=(0.01,), daemon=True).start()
        env = {"HF_ENDPOINT": secure.url.replace("http://", "https://me:hunter2@")}
        with pytest.raises(OperatorError, match="CERTIFICATE_VERIFY_FAILED") as caught:
            sources.Hub(NAME, None, None, env)
        assert "hunter2" not in caught.value.text
        assert (
            sources.Hub(NAME, None, None, env | {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}).revision == mirror.commit
        )
        secure.shutdown()


def test_the_proxy_is_used_unless_no_proxy_says_otherwise(mirror, tmp_path):
    with serving(tmp_path) as proxy:
        env = {"HF_ENDPOINT": mirror.url, "HTTP_PROXY": proxy.url}
        sources.Hub(NAME, None, None, env)
        assert (len(proxy.requests), len(mirror.requests)) == (1, 0)
        sources.Hub(NAME, None, None, env | {"no_proxy": "127.0.0.1"})
        assert (len(proxy.requests), len(mirror.requests)) == (1, 1)


def test_the_token_does_not_follow_a_redirect_elsewhere(mirror):
    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(302)
            self.send_header("Location", mirror.url)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        Client({}, "hf_secret").get(f"http://127.0.0.1:{server.server_port}/").close()
    assert "Authorization" not in mirror.requests[0][1]


def test_a_download_resumes_where_it_broke_off(mirror, tmp_path):
    mirror.break_off_after = 200_000
    assert (
        download(mirror, tmp_path / "out")
        == (tmp_path / "hub" / NAME / mirror.commit / "model.safetensors").read_bytes()
    )
    ranges = [headers.get("Range") for path, headers in mirror.requests if path.endswith(".safetensors")]
    assert ranges == [None, "bytes=200000-", "bytes=400000-"]


def test_a_damaged_download_is_discarded(mirror, tmp_path):
    mirror.tamper = lambda _name, content: content[:-1] + b"!"
    with pytest.raises(OperatorError, match="does not match its checksum"):
        download(mirror, tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())
