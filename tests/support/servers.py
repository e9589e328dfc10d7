"""Made-up hosts on loopback, for a real gateway to route to."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Host(BaseHTTPRequestHandler):
    """Answers with the address that it was reached at, and then holds a request to /v1/completions open."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(self.server.statuses.pop() if self.server.statuses else 200)
        self.send_header("Reached-At", self.server.server_address[0])
        self.end_headers()
        if self.path == "/v1/completions":
            self.server.closing.wait()

    def log_message(self, *_args):
        pass


@contextmanager
def serving(server):
    server.statuses, server.closing, server.handle_error = [], threading.Event(), lambda *_args: None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def host(address="127.0.0.1", port=0):
    return ThreadingHTTPServer((address, port), Host)
