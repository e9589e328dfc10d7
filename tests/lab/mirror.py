"""Serves a folder over HTTP: its files as a package index, and its hub/ORG/NAME/COMMIT folders as a Hub."""

import hashlib
import json
import re
import ssl
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

PAGE = 4
API = re.compile(r"/api/models/([^/]+/[^/]+)/(revision|tree)/([^/]+)")
RESOLVE = re.compile(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


class Handler(SimpleHTTPRequestHandler):
    """In a repository's folder, a file named after a branch holds its commit, and one named token gates it."""

    def do_GET(self):
        url = urlsplit(self.path)
        self.server.requests.append((url.path, dict(self.headers)))
        api, resolve = API.fullmatch(url.path), RESOLVE.fullmatch(unquote(url.path))
        if obstacle := self.server.obstacle(url.path):
            self.reply(obstacle[0], b"", obstacle[1])
        elif api:
            self.answer_api(*api.groups(), int(parse_qs(url.query).get("cursor", ["0"])[0]))
        elif resolve:
            self.answer_file(*resolve.groups())
        else:
            super().do_GET()

    def commit(self, model, revision):
        repository = Path(self.directory, "hub", model)
        if not repository.is_dir():
            return self.reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        named = repository / revision
        folder = repository / named.read_text() if named.is_file() else named
        return folder if folder.is_dir() else self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})

    def answer_api(self, model, kind, revision, cursor):
        folder = self.commit(model, revision)
        if folder and kind == "revision":
            self.reply(200, json.dumps({"sha": folder.name}).encode())
        elif folder:
            files = sorted(path for path in folder.rglob("*") if path.is_file())
            more = {"Link": f'<https://hub.invalid/next?cursor={cursor + PAGE}>; rel="next"'}
            page = [listing(folder, path) for path in files[cursor : cursor + PAGE]]
            self.reply(200, json.dumps(page).encode(), more if files[cursor + PAGE :] else {})

    def answer_file(self, model, revision, name):
        folder = self.commit(model, revision)
        if not folder:
            return None
        token = folder.parent / "token"
        if token.exists() and self.headers["Authorization"] != f"Bearer {token.read_text()}":
            return self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        content = self.server.tamper(name, (folder / name).read_bytes())
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if wanted:
            content = content[int(wanted[1]) : int(wanted[2]) + 1 if wanted[2] else None]
        return self.reply(206 if wanted else 200, content, sent=self.server.break_off_after)

    def reply(self, status, content, headers=None, sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[:sent])

    def log_message(self, *_args):
        pass


def listing(folder, path):
    content = path.read_bytes()
    entry = {"type": "file", "path": str(path.relative_to(folder)), "size": len(content)}
    if path.suffix == ".safetensors":
        return entry | {"lfs": {"oid": hashlib.sha256(content).hexdigest()}}
    return entry | {"oid": hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()}


class Mirror(ThreadingHTTPServer):
    break_off_after = None

    def __init__(self, folder, address="127.0.0.1", port=0):
        super().__init__((address, port), partial(Handler, directory=folder))
        self.requests = []
        self.tamper = lambda _name, content: content
        # Returns a status and headers to answer a path with, in place of its content.
        self.obstacle = lambda _path: None
        self.url = f"http://{address}:{self.server_port}"

    def handle_error(self, *_args):
        """Installers hang up once they have read a wheel's metadata."""


@contextmanager
def serving(folder, certificate=None):
    """With a certificate from trustme, over TLS."""
    with Mirror(folder) as mirror:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            mirror.socket = context.wrap_socket(mirror.socket, server_side=True)
            mirror.url = mirror.url.replace("http:", "https:")
        threading.Thread(target=mirror.serve_forever, args=(0.01,), daemon=True).start()
        yield mirror
        mirror.shutdown()


if __name__ == "__main__":
    Mirror(sys.argv[1], sys.argv[2], int(sys.argv[3])).serve_forever()
