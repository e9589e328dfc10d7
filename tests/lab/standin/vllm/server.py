"""The stand-in's command line and HTTP API. An answer names the replica that gave it."""

import argparse
import json
import os
import select
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from vllm.engine import Engine, EngineError

IGNORED = ("--max-num-batched-tokens", "--shutdown-timeout", "--disable-access-log-for-endpoints", "--chat-template")
IGNORED += ("--max-loras", "--max-lora-rank", "--middleware")
START_SECONDS, TOKEN_SECONDS, DYING_SECONDS = 1.5, 0.02, 0.5
FAILURE = {"error": {"message": "EngineCore encountered an issue.", "type": "InternalServerError", "code": 500}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        pages = {"/health": "", "/metrics": self.server.engine.metrics()}
        self.reply(200 if self.path in pages else 404, pages.get(self.path, ""))

    def do_POST(self):
        options = self.server.engine.options
        try:
            request = json.loads(
                self.rfile.read(int(self.headers["Content-Length"]))
                if self.headers["Content-Length"]
                else self.chunks()
            )
        except ValueError:
            return self.fail(400, "JSON decode error")
        names = [*options.served_model_name, *(adapter["name"] for adapter in options.lora_modules)]
        if request.get("model", names[0]) not in names:
            return self.fail(404, "The model does not exist.")
        if len(json.dumps(request.get("messages") or request.get("prompt")).split()) > options.max_model_len:
            return self.fail(400, f"This model's maximum context length is {options.max_model_len} tokens.")
        self.server.engine.suffer(request.get("fault"))
        with self.server.engine.place():
            try:
                return self.stream(request) if request.get("stream") else self.complete(request)
            except EngineError:
                return self.break_off() if request.get("stream") else self.reply(500, json.dumps(FAILURE))

    def chunks(self):
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def tokens(self, request):
        options = self.server.engine.options
        for index in range(request.get("max_tokens", 16)):
            # As in vLLM, a request ends at the first step after its client has hung up.
            if select.select([self.connection], [], [], request.get("token_seconds") or TOKEN_SECONDS)[0]:
                raise ConnectionResetError
            if request.get("fault") == "its own":
                raise EngineError
            self.server.engine.step(0 if index else request.get("busy_seconds", 0))
            yield (
                " word"
                if index
                else f"{socket.gethostname()}:{options.port} {Path(options.model).name.partition('@')[0]}"
            )
        # The last release's package has no such module, and its units no such variable.
        if "CPUSERVE_USAGE_DIR" in os.environ and "x-cpuserve-team" in self.headers:
            from cpuserve_vllm.usage_log import record

            model = unquote(self.headers.get("x-cpuserve-name", ""))
            record(self.headers["x-cpuserve-team"], model, 0, 1, request.get("max_tokens", 16))

    def complete(self, request):
        words = list(self.tokens(request))
        text = "".join(words)
        choice = {"message": {"role": "assistant", "content": text}} if "chat" in self.path else {"text": text}
        choices = [{"index": 0, "finish_reason": "length", **choice}]
        self.reply(200, json.dumps({"choices": choices, "usage": {"completion_tokens": len(words)}}))

    def stream(self, request):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for word in self.tokens(request):
            self.event(json.dumps({"choices": [{"index": 0, "delta": {"content": word}, "finish_reason": None}]}))
        self.event(json.dumps({"choices": [{"index": 0, "delta": {}, "finish_reason": "length"}]}))
        self.event("[DONE]")

    def break_off(self):
        self.event(json.dumps(FAILURE))
        self.event("[DONE]")

    def event(self, data):
        self.wfile.write(f"data: {data}\n\n".encode())

    def fail(self, status, message):
        self.reply(status, json.dumps({"error": {"message": message, "code": status}}))

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(text.encode()))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_args):
        """Health checks hang up with a reset."""


def main():
    parser = argparse.ArgumentParser("vllm")
    for name in ("command", "model", "--host", "--dtype", *IGNORED):
        parser.add_argument(name)
    for name in ("--port", "--max-model-len", "--block-size", "--max-num-seqs", "--kv-cache-memory-bytes"):
        parser.add_argument(name, type=int)
    for name in ("--enable-prefix-caching", "--enforce-eager", "--enable-lora"):
        parser.add_argument(name, action=argparse.BooleanOptionalAction)
    parser.add_argument("--served-model-name", nargs="+")
    parser.add_argument("--lora-target-modules", nargs="+")
    parser.add_argument("--lora-modules", nargs="+", type=json.loads, default=[])
    options = parser.parse_args()
    for adapter in options.lora_modules:
        Path(adapter["path"], "adapter_model.safetensors").read_bytes()
    engine = Engine(options)
    time.sleep(START_SECONDS)
    server = Server((options.host, options.port), Handler)
    server.engine = engine
    threading.Thread(target=server.serve_forever, daemon=True).start()
    # Like vLLM, it exits with status 0 when its worker dies.
    os.waitpid(engine.worker, 0)
    time.sleep(DYING_SECONDS)


if __name__ == "__main__":
    main()
