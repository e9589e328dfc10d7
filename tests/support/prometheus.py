"""Real Prometheus on loopback, with the configuration that the docs give."""

import json
import re
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import yaml

from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from lab import ROOT
from support.local import free_port, running, wait_until


class Prometheus:
    def __init__(self, port):
        self.endpoint = Endpoint.local(port)

    def get(self, path, **query):
        status, text = self.endpoint.request(f"/api/v1/{path}?{urlencode(query)}")
        assert status == 200, text
        return json.loads(text)["data"]

    def query(self, expression):
        return self.get("query", query=expression)["result"]

    def wait_for_targets(self, count):
        wait_until(lambda: len(self.query("up == 1")) == count, 60)


@contextmanager
def prometheus(monitoring_folder, scratch):
    documented = re.search(r"```yaml\n(rule_files:.*?)```", (ROOT / "docs/monitoring.md").read_text(), re.S)[1]
    config = yaml.safe_load(documented.replace("/etc/prometheus/cpuserve", str(monitoring_folder)))
    config["global"] = {"scrape_interval": "2s", "evaluation_interval": "2s"}
    (scratch / "prometheus.yml").write_text(yaml.safe_dump(config))
    port = free_port()
    command = ["prometheus", f"--config.file={scratch}/prometheus.yml", f"--storage.tsdb.path={scratch}/data"]
    with running([*command, f"--web.listen-address=127.0.0.1:{port}"], stderr=subprocess.DEVNULL):
        wait_until(lambda: Endpoint.local(port).request("/-/ready")[0] == 200)
        yield Prometheus(port)
