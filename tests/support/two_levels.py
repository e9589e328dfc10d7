"""A fleet gateway, its hosts' gateways and their stand-in engines, as real processes on loopback."""

import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from ansible_collections.cpuserve.llm.plugins.module_utils._gateway.listener import url_of
from ansible_collections.cpuserve.llm.plugins.module_utils._system.endpoint import Endpoint
from ansible_collections.cpuserve.llm.plugins.module_utils._system.metrics import Metrics
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.gateway import host_gateway
from ansible_collections.cpuserve.llm.plugins.plugin_utils._gateway.members import member_of
from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.planner import Deployed
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.gateway import GatewaySettings
from lab.models import TINY, write_model
from support import gateways, local, planning, traffic

KEYS = {"app": "app-key", "other": "other-key"}


class Level:
    def __init__(self, stack, built):
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.built, self.port, self.url = built, built.listener["port"], url_of(built.listener)
        self.process = stack.enter_context(local.haproxy(built, self.folder))

    def api(self, label="app"):
        return traffic.client(self.url, f"{label}-key")

    def ask(self, command):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.folder / "run/admin.sock"))
            connection.sendall(f"{command}\n".encode())
            return connection.makefile().read()

    def reload(self, stack, built):
        """A new process takes over its sockets and its tables."""
        old, self.built = self.process, built
        # A first process waits some seconds for tables of its own, and until then hands none on.
        local.wait_until(
            lambda: "resync_timeout=<PAST>" in (peers := self.ask("show peers")) or "<NEVER> task_calls" in peers
        )
        local.write_gateway(built, self.folder)
        command = ["haproxy", "-db", "-f", self.folder / "haproxy.cfg", "-x", self.folder / "run/admin.sock"]
        self.process = stack.enter_context(local.running([*command, "-sf", str(old.pid)], stdout=subprocess.DEVNULL))
        old.wait(30)

    def total(self, column):
        """Of one of HAProxy's figures, over the backends of models."""
        names, *rows = (line.split(",") for line in self.ask("show stat -1 2 -1").split()[1:])
        return sum(int(row[names.index(column)]) for row in rows if row[0].startswith(("service-", "model-")))

    def servers_up(self):
        return self.total("act")


def running_requests(instances):
    pages = (Metrics(Endpoint.local(instance["port"]).request("/metrics")[1]) for instance in instances)
    return sum(page.total("vllm:num_requests_running") for page in pages)


@contextmanager
def fleet(*replicas, keys=None, **settings):
    """One host for each number of ``replicas``, or each map of services to their own settings.

    ``keys`` has those of the hosts whose keys are not the fleet's.
    """
    with ExitStack() as stack:
        model = write_model(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        shared = {"api_keys": KEYS, "bind_address": "127.0.0.1", **settings}
        plans = []
        for given in replicas:
            usual = {"model": planning.model(TINY), "served_names": ["m"], "replicas": 1, "concurrency": 4}
            own = given if isinstance(given, dict) else {"default": {"replicas": given}}
            services = {name: usual | own[name] for name in own}
            names = [f"{name}-{number}" for name in services for number in range(services[name]["replicas"])]
            ports = Deployed(ports={name: local.free_port() for name in names})
            plans.append(planning.plan_host({"host": planning.host(), "services": services}, deployed=ports))
        instances = [item for plan in plans for service in plan["services"].values() for item in service["instances"]]
        for instance in instances:
            stack.enter_context(local.standin(model, instance))
        for instance in instances:
            local.wait_until_healthy(instance["port"])
        hosts, members = [], {}
        for number, plan in enumerate(plans):
            own = shared | {"port": local.free_port(), "api_keys": (keys or {}).get(number, shared["api_keys"])}
            listener = GatewaySettings(**own).listener()
            planned = {"plan": plan, "states": {}, "listener": listener, "address": "here", "keeps_gateway": False}
            hosts.append(Level(stack, host_gateway(planned, own)))
            members[f"host-{number}"] = member_of("h", "127.0.0.1", listener | {"bind_address": "0.0.0.0"}, plan)
        # The hosts are as recorded, and not part of the run, so that their keys may differ.
        state = {"listener": listener, "has_ca": False, "hosts": "vllm", "members": members}
        front = Level(stack, gateways.gateway_over(state, port=local.free_port(), **shared))
        yield SimpleNamespace(state=state, shared=shared, front=front, hosts=hosts, instances=instances, plans=plans)
