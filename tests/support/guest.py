"""What an operator sees on the virtual machine."""

import re

import testinfra

from lab.benches import API_KEY
from lab.containers import KEY
from support import traffic
from support.operator import UNCHECKED, Operator

# Debian's policy denies its own programs a few things, with or without us.
DEBIANS_OWN = re.compile(
    r"scontext=\w+:\w+:(firewalld|needrestart|semanage|syslogd|systemd_tmpfiles)_t:"
    r'|comm="sshd-session" name="wtmp.db"'
)


class GuestOperator(Operator):
    def __init__(self, bench):
        super().__init__(bench)
        self.machine = bench.containers[0]
        self.port, self.metrics_port, self.fleet_port = self.machine.forwarded
        # An emulated login takes seconds, so all commands share one.
        options = f"{UNCHECKED} -o ConnectTimeout=120 -o ControlPath={bench.folder}/ssh"
        self.shell = testinfra.get_host(
            f"ssh://ops@127.0.0.1:{self.machine.ssh_port}",
            ssh_identity_file=str(KEY),
            ssh_extra_args=options,
            sudo=True,
        )
        self.run = self.shell.check_output

    def host(self, _name):
        return self.shell

    def client(self, port):
        """From this machine, so that its requests pass the guest's firewall."""
        return traffic.client(f"http://127.0.0.1:{port}", API_KEY)

    def show(self, unit, name):
        return self.run("systemctl show --value --property=%s %s", name, f"cpuserve-{unit}")

    def ask_haproxy(self, _name, command, gateway="gateway"):
        return self.run("echo %s | socat -t 30 - %s", command, f"UNIX:/run/cpuserve-{gateway}/admin.sock")

    def domains(self, unit):
        """Of each of the unit's processes."""
        processes = f"$(cat /sys/fs/cgroup/system.slice/cpuserve-{unit}.service/cgroup.procs)"
        return {context.split(":")[2] for context in self.run(f"ps -o label= -p {processes}").split()}

    def denials(self):
        """Of every boot so far. Before auditd starts, the kernel's log gets them."""
        log = self.run("cat /var/log/audit/audit.log; journalctl --quiet --output=cat _TRANSPORT=kernel")
        lines = [line for line in log.splitlines() if re.search(r"avc: +denied|SELINUX_ERR", line)]
        return [line for line in lines if not DEBIANS_OWN.search(line)]

    def open_ports(self, *options):
        return {int(port) for port in re.findall(r"\d+", self.run(" ".join(["firewall-cmd --list-ports", *options])))}

    def ufw_ports(self):
        return {int(port) for port in re.findall(r"allow (\d+)/tcp", self.run("ufw show added"))}
