"""The stand-in's `vllm bench serve`, for the faults of benchmark and tune."""

import argparse
import json
import os
import ssl
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def send(options):
    body = {"model": options.served_model_name, "prompt": "Hello", "max_tokens": options.random_output_len}
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    request = urllib.request.Request(options.base_url + options.endpoint, json.dumps(body).encode(), headers)
    started = time.monotonic()
    try:
        urllib.request.urlopen(request, context=ssl._create_unverified_context()).read()
    except OSError as error:
        return 0, str(error)
    return time.monotonic() - started, ""


def main():
    parser = argparse.ArgumentParser()
    for name in ("--base-url", "--endpoint", "--served-model-name", "--result-filename"):
        parser.add_argument(name)
    for name in ("--max-concurrency", "--num-prompts", "--random-output-len"):
        parser.add_argument(name, type=int)
    options, started = parser.parse_known_args()[0], time.monotonic()
    with ThreadPoolExecutor(options.max_concurrency) as pool:
        latencies, errors = zip(*pool.map(send, [options] * options.num_prompts), strict=True)
    seconds, done = time.monotonic() - started, errors.count("")
    rate = done * options.random_output_len / seconds
    report = {"duration": seconds, "completed": done, "request_throughput": done / seconds, "errors": errors}
    report |= {"output_throughput": rate, "total_token_throughput": rate, "latencies": latencies}
    report |= {"ttfts": [whole / 2 for whole in latencies], "output_lens": [options.random_output_len] * len(errors)}
    Path(options.result_filename).write_text(json.dumps(report))
