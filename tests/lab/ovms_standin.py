"""Stands in for bin/ovms, which cannot be had here. It is written from the server's documentation and source, and
serves through OpenVINO GenAI's batching pipeline, as the server does.

With `room FOLDER SERVER_FLAGS` it prints the most prompt tokens that such a pipeline finds room for.
"""

import argparse
import itertools
import json
import os
import queue
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy
import openvino
import openvino_genai as genai

arrivals, running = queue.Queue(), {}
counts = {"ovms_responses": 0, "ovms_graph_error": 0}


def read_flags(words):
    parser = argparse.ArgumentParser(prog="ovms", allow_abbrev=False)
    parser.add_argument("--version", action="version", version="A stand-in for OpenVINO Model Server")
    for name in ("model_path", "model_name", "rest_bind_address", "tool_parser", "reasoning_parser"):
        parser.add_argument(f"--{name}")
    numbers = {"rest_port": 0, "rest_workers": 2, "cache_size": 0, "max_num_seqs": 256, "max_num_batched_tokens": 256}
    for name, default in numbers.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--task", choices=["text_generation"], required=True)
    parser.add_argument("--target_device", choices=["CPU"], required=True)
    parser.add_argument("--enable_prefix_caching", choices=["true", "false"], default="true")
    parser.add_argument("--plugin_config", type=json.loads, default={})
    parser.add_argument("--metrics_enable", action="store_true")
    return parser.parse_args(words)


def pipeline(flags):
    scheduler = genai.SchedulerConfig()
    scheduler.cache_size, scheduler.max_num_seqs = flags.cache_size, flags.max_num_seqs
    scheduler.max_num_batched_tokens = flags.max_num_batched_tokens
    scheduler.enable_prefix_caching = flags.enable_prefix_caching == "true"
    return genai.ContinuousBatchingPipeline(flags.model_path, scheduler, flags.target_device, flags.plugin_config)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        figures = {**counts, "ovms_current_graphs": len(running)}
        page = "".join(f'{name}{{name="{flags.model_name}"}} {value}\n' for name, value in figures.items())
        pages = {"/v2/health/ready": "", **({"/metrics": page} if flags.metrics_enable else {})}
        self.reply(200 if self.path in pages else 400, pages.get(self.path, "Invalid request URL"))

    def do_POST(self):
        body, chat = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), "chat" in self.path
        if os.environ.get("API_KEY") and self.headers["Authorization"] != f"Bearer {os.environ['API_KEY']}":
            return self.reply(401, json.dumps({"error": "Unauthorized request due to invalid or missing api-key"}))
        if body.get("model") != flags.model_name:
            return self.reply(404, json.dumps({"error": "Mediapipe graph definition with requested name is not found"}))
        with tokenizing:
            text = tokenizer.apply_chat_template(body["messages"], True) if chat else body["prompt"]
            prompt = tokenizer.encode(text).input_ids
        length, most = prompt.get_size(), body.get("max_tokens")
        if length + (most or 0) > longest:
            counts["ovms_graph_error"] += 1
            return self.reply(
                400, json.dumps({"error": f"Number of prompt tokens exceeds model max length: {longest}"})
            )
        answer, most = queue.Queue(), most or longest - length
        arrivals.put((prompt, genai.GenerationConfig(max_new_tokens=most, eos_token_id=end), answer))
        tokens = answer.get()
        with tokenizing:
            text = tokenizer.decode(tokens)
        counts["ovms_responses"] += 1
        message = {"delta" if body.get("stream") else "message": {"role": "assistant", "content": text}}
        choice = {**(message if chat else {"text": text}), "finish_reason": "length" if len(tokens) == most else "stop"}
        whole = json.dumps({"choices": [choice], "usage": {"prompt_tokens": length, "completion_tokens": len(tokens)}})
        return self.reply(200, f"data: {whole}\n\ndata: [DONE]\n\n" if body.get("stream") else whole)

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if text.startswith("data:") else "application/json")
        self.send_header("Content-Length", len(text.encode()))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_args):
        pass


def serve():
    server = ThreadingHTTPServer((flags.rest_bind_address or "0.0.0.0", flags.rest_port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    numbers = itertools.count()
    while True:
        while not running or not arrivals.empty():
            prompt, wanted, answer = arrivals.get()
            running[answer] = engine.add_request(next(numbers), prompt, wanted)
        engine.step()
        for answer in [one for one, handle in running.items() if handle.get_status() != genai.GenerationStatus.RUNNING]:
            answer.put(running.pop(answer).read_all()[0].generated_ids)


def room():
    """The pipeline reports the share of its blocks that are in use, so one block of 32 tokens gives their number."""
    prompt = openvino.Tensor(numpy.arange(300, 332, dtype=numpy.int64)[None])
    handle = engine.add_request(0, prompt, genai.GenerationConfig(max_new_tokens=2, ignore_eos=True))
    engine.step()
    print("room", 32 * round(100 / engine.get_metrics().cache_usage), handle.get_status())


asked_for_room = sys.argv[1:2] == ["room"]
flags = read_flags([f"--model_path={sys.argv[2]}", *sys.argv[3:]] if asked_for_room else sys.argv[1:])
engine, tokenizing = pipeline(flags), threading.Lock()
tokenizer = engine.get_tokenizer()
end = tokenizer.get_eos_token_id()
longest = json.loads(Path(flags.model_path, "config.json").read_text())["max_position_embeddings"]
(room if asked_for_room else serve)()
