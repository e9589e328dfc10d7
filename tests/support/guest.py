"""What an operator sees on the virtual machine."""

import re

from lab.benches import API_KEY
from support import traffic

# Debian's policy denies its own services a few things at each boot, with or without us.
DEBIANS_OWN = re.compile(r"scontext=\w+:\w+:(firewalld|syslogd|systemd_tmpfiles)_t:")
OURS = re.compile("haproxy|cpuserve|vllm", re.IGNORECASE)


class GuestOperator:
    def __init__(self, ops):
        self.machine = ops.bench.containers[0]
        self.host = ops.host(self.machine.name)
        self.run = self.host.check_output
        self.port, self.metrics_port, self.fleet_port = self.machine.forwarded

    def client(self, port):
        """From this machine, so that its requests pass the guest's firewall."""
        return traffic.client(f"http://127.0.0.1:{port}", API_KEY)

    def show(self, unit, name):
        return self.run("systemctl show --value --property=%s %s", name, f"cpuserve-{unit}")

    def domains(self, unit):
        """Of each of the unit's processes."""
        processes = f"$(cat /sys/fs/cgroup/system.slice/cpuserve-{unit}.service/cgroup.procs)"
        return {context.split(":")[2] for context in self.run(f"ps -o label= -p {processes}").split()}

    def denials(self):
        """Of every boot so far. Before auditd starts, the kernel's log gets them."""
        log = self.run("cat /var/log/audit/audit.log; journalctl --quiet --output=cat _TRANSPORT=kernel")
        lines = [line for line in log.splitlines() if re.search(r"avc: +denied|SELINUX_ERR", line)]
        return [line for line in lines if OURS.search(line) or not DEBIANS_OWN.search(line)]

    def open_ports(self, *options):
        return {int(port) for port in re.findall(r"\d+", self.run(" ".join(["firewall-cmd --list-ports", *options])))}

    def ufw_ports(self):
        return {int(port) for port in re.findall(r"allow (\d+)/tcp", self.run("ufw show added"))}
