"""Runs on OpenVINO's Python: convert GGUF FOLDER, or serve FOLDER PORT.

OpenVINO GenAI is a library, so this puts just enough of the completions API before its batching engine.
"""

import itertools
import json
import queue
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy
import openvino
import openvino_genai as genai

arrivals = queue.Queue()


def convert(gguf, folder):
    import nncf

    whole, small = Path(folder, "f16"), Path(folder, "int8")
    whole.mkdir(parents=True, exist_ok=True)
    link = whole / "model.gguf"
    link.unlink(missing_ok=True)
    link.hardlink_to(gguf)
    # It saves the model beside the file that it reads.
    genai.LLMPipeline(link, "CPU", enable_save_ov_model=True)
    link.unlink()
    shutil.copytree(whole, small, ignore=shutil.ignore_patterns("openvino_model.*"), dirs_exist_ok=True)
    compressed = nncf.compress_weights(openvino.Core().read_model(whole / "openvino_model.xml"))
    openvino.save_model(compressed, small / "openvino_model.xml")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({})

    def do_POST(self):
        answer = queue.Queue()
        arrivals.put((json.loads(self.rfile.read(int(self.headers["Content-Length"]))), answer))
        tokens = answer.get()
        self.reply({"choices": [{"token_ids": tokens}], "usage": {"completion_tokens": len(tokens)}})

    def reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def serve(folder, port):
    print("It computes in", openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT"), flush=True)
    scheduler = genai.SchedulerConfig()
    scheduler.cache_size, scheduler.max_num_batched_tokens = 1, 512
    engine = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU")
    threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", int(port)), Handler).serve_forever, daemon=True).start()
    running, numbers = {}, itertools.count()
    while True:
        while not running or not arrivals.empty():
            body, answer = arrivals.get()
            wanted = genai.GenerationConfig(max_new_tokens=body["max_tokens"], ignore_eos=body["ignore_eos"])
            prompt = openvino.Tensor(numpy.array([body["prompt"]], dtype=numpy.int64))
            running[answer] = engine.add_request(next(numbers), prompt, wanted)
        engine.step()
        for answer in [one for one, handle in running.items() if handle.get_status() != genai.GenerationStatus.RUNNING]:
            answer.put(running.pop(answer).read_all()[0].generated_ids)


{"convert": convert, "serve": serve}[sys.argv[1]](*sys.argv[2:])
