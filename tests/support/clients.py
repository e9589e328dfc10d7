"""Other people's clients, in an environment of their own, and a real browser."""

import json
import os
import queue
import subprocess
import tempfile
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

from lab import BUILD, ROOT
from support.local import running
from support.servers import serving

SCRIPTS = ROOT / "tests/lab/clients"
PI = "@mariozechner/pi-coding-agent"


@cache
def environment(name, *packages):
    """The folder of its programs. They are the newest, as a team would install them."""
    folder = BUILD / f"client-{name}"
    subprocess.run(["uv", "venv", "--quiet", "--allow-existing", folder], check=True)
    subprocess.run(["uv", "pip", "install", "--quiet", "--system-certs", f"--python={folder}", *packages], check=True)
    return folder / "bin"


def script(name, *arguments):
    python = environment("rag", "langchain-openai", "langchain-cohere", "cohere", "numpy", "pillow") / "python"
    return subprocess.check_output([python, "-P", SCRIPTS / name, *map(str, arguments)], env={})


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write((SCRIPTS / "page.html").read_bytes())

    def do_POST(self):
        self.server.outcomes.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_args):
        pass


def in_a_browser(port, **given):
    """What page.html reports when it is opened from that port of this machine."""
    with (
        serving(ThreadingHTTPServer(("127.0.0.1", port), Page)) as site,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
    ):
        site.outcomes = queue.Queue()
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        command = [
            "chromium",
            "--headless",
            "--no-sandbox",
            "--no-proxy-server",
            f"--user-data-dir={profile}",
            *offline,
        ]
        page = f"http://127.0.0.1:{port}/#{urlencode(given)}"
        with running([*command, "--remote-debugging-port=0", page], stderr=subprocess.DEVNULL):
            return site.outcomes.get(timeout=120)


def tool_loop(client, url, model):
    packages = ("openai", "anthropic", "pydantic-ai-slim[openai]", "openai-agents")
    command = [environment("agents", *packages) / "python", "-P", SCRIPTS / "tool_loop.py", client, url, model]
    return json.loads(subprocess.check_output(command, env={}, timeout=600).splitlines()[-1])


def coding_agent(url, model, folder, task):
    """The events of pi's run in that folder. Of its tools, it gets only the one that reads."""
    installed, home = BUILD / "client-pi", folder / ".home"
    subprocess.run(["npm", "install", "--silent", "--ignore-scripts", f"--prefix={installed}", PI], check=True)
    provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "none", "models": [{"id": model}]}
    (home / ".pi/agent/extensions").mkdir(parents=True)
    # pi has no setting for the temperature, and a small model that samples may make up a path.
    greedy = 'export default (pi) => pi.on("before_provider_request", (event) => ({...event.payload, temperature: 0}))'
    (home / ".pi/agent/extensions/greedy.ts").write_text(greedy)
    (home / ".pi/agent/models.json").write_text(json.dumps({"providers": {"ours": provider}}))
    options = ["--provider", "ours", "--model", model, "--tools", "read", "--mode", "json", "--no-session", "--print"]
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "PI_OFFLINE": "1"}
    command = [installed / "node_modules/.bin/pi", *options, task]
    output = subprocess.check_output(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, timeout=600)
    return [json.loads(line) for line in output.splitlines()]
