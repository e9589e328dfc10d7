import re
import ssl
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import trustme

from ansible_collections.cpuserve.llm.plugins.module_utils._base.downloads import Client
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._install.model_files import download_model
from ansible_collections.cpuserve.llm.plugins.module_utils._model import sources
from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from lab.mirror import serving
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
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serving(tmp_path, authority.issue_cert("127.0.0.1")) as secure:
        env = {"HF_ENDPOINT": secure.url.replace("//", "//me:hunter2@")}
        with pytest.raises(OperatorError, match="CERTIFICATE_VERIFY_FAILED") as caught:
            sources.Hub(NAME, None, None, env)
        assert "hunter2" not in caught.value.text
        assert (
            sources.Hub(NAME, None, None, env | {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}).revision == mirror.commit
        )


def test_an_authority_made_with_openssls_defaults_is_trusted_under_python_3_13s_strict_mode(
    mirror, tmp_path, monkeypatch
):
    """It has no key usage extension."""
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"]
    authority = ["-subj", "/CN=Company", "-keyout", "ca.key", "-out", "ca.pem"]
    signed = ["-subj", "/CN=proxy", "-keyout", "key.pem", "-out", "cert.pem", "-CA", "ca.pem", "-CAkey", "ca.key"]
    for words in (authority, [*signed, "-addext", "subjectAltName=IP:127.0.0.1"]):
        subprocess.run([*request, *words], cwd=tmp_path, check=True, capture_output=True)
    certificate = trustme.LeafCert((tmp_path / "key.pem").read_bytes(), (tmp_path / "cert.pem").read_bytes(), [])
    create = ssl.create_default_context

    def strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    with serving(tmp_path, certificate) as secure:
        with pytest.raises(OSError, match="key usage"):
            urllib.request.urlopen(secure.url, context=strict(cafile=tmp_path / "ca.pem"))
        env = {"HF_ENDPOINT": secure.url, "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
        assert sources.Hub(NAME, None, None, env).revision == mirror.commit


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(sources, "time", SimpleNamespace(sleep=taken.append))
    return taken


@pytest.mark.parametrize(
    ("headers", "pause"),
    [({"RateLimit": '"api";r=0;t=240'}, 241), ({"Retry-After": "7"}, 8), ({"Retry-After": "soon"}, 60), ({}, 60)],
)
def test_a_rate_limit_is_waited_out_as_the_hub_says(mirror, pauses, headers, pause):
    said = []
    mirror.obstacle = lambda _path: not pauses and (429, headers)
    assert sources.Hub(NAME, None, None, {"HF_ENDPOINT": mirror.url}, said.append).revision == mirror.commit
    assert (pauses, said) == ([pause], [f"lab/tiny: the Hub limits requests, so waiting {pause} s"])


def test_a_rate_limit_that_lasts_suggests_a_token_and_no_proxy(mirror, pauses):
    mirror.obstacle = lambda _path: (429, {"RateLimit": '"api";r=0;t=299'})
    with pytest.raises(OperatorError, match=r"HTTP 429\)\. Set vllm_hf_token") as caught:
        mirror.hub()
    assert (pauses, "proxy" in caught.value.text) == ([300, 300], False)


def redirect_weights(mirror, elsewhere, status):
    address = elsewhere.url.replace("127.0.0.1", "localhost")
    mirror.obstacle = lambda path: (
        path.endswith(".safetensors") and (status, {"Location": f"{address}{path}?key=s3cr3t"})
    )


def test_a_blocked_download_host_is_named_and_the_token_is_not_blamed(mirror, tmp_path):
    with serving(tmp_path) as cdn:
        redirect_weights(mirror, cdn, 302)
        cdn.obstacle = lambda _path: (403, {})
        with pytest.raises(OperatorError, match=r"on to localhost, which failed \(HTTP 403\)") as caught:
            download(mirror, tmp_path / "out")
    assert not re.search("token|s3cr3t", caught.value.text)


def test_a_permanent_redirect_is_followed_by_the_proxy_rules_of_its_own_host(mirror, tmp_path):
    with serving(tmp_path) as cdn, serving(tmp_path) as proxy:
        redirect_weights(mirror, cdn, 308)
        env = {"HF_ENDPOINT": mirror.url, "http_proxy": proxy.url, "no_proxy": "127.0.0.1"}
        assert describe(sources.Hub(NAME, None, None, env))["has_weights"]
        assert ({path.rpartition("/")[2] for path, _headers in proxy.requests}, cdn.requests) == (
            {"model.safetensors"},
            [],
        )


def test_files_arrive_side_by_side_and_progress_is_not_reported_for_each_read(mirror, tmp_path):
    together, said = threading.Barrier(4, timeout=30), []
    shards = {f"model-{number}.safetensors": bytes([number]) * (8 << 20) for number in range(4)}
    publish(tmp_path, NAME, "sharded", files=shards)
    mirror.tamper = lambda _name, content: together.wait() < 0 or content
    hub = mirror.hub()
    download_model(hub, tmp_path / "out", [file for file in hub.files() if file["path"] in shards], said.append)
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == shards
    assert 0 < len(said) < 32  # there are at least 32 reads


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
