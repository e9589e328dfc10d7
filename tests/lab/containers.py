"""Hosts for the roles to change: Debian under systemd in podman, reached over SSH as a user with sudo."""

import hashlib
import os
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from ansible_collections.cpuserve.llm.plugins.module_utils._base.cpulist import format_list
from ansible_collections.cpuserve.llm.plugins.module_utils._host.facts import read_host
from ansible_collections.cpuserve.llm.plugins.module_utils._system.platforms import describe_platform
from lab import BUILD

SUDO = [] if os.geteuid() == 0 else ["sudo", "--preserve-env=http_proxy,https_proxy,no_proxy"]
SUITES = {12: "bookworm", 13: "trixie"}
BARE_PACKAGES = ["systemd", "systemd-sysv", "dbus", "python3", "sudo", "openssh-server", "ca-certificates"]
TOOLS = ["procps", "iproute2", "curl"]
# A container shares this machine's kernel, whose settings are not its to change.
MASKED = "systemd-sysctl systemd-modules-load systemd-binfmt systemd-udevd systemd-timesyncd apt-daily.timer ssh.socket"
SETUP = f"""
useradd --create-home --password '*' ops
echo 'ops ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/ops
echo 'Defaults !fqdn' >> /etc/sudoers.d/ops
systemctl mask {MASKED}
systemctl disable ssh haproxy 2>/dev/null || systemctl disable ssh
"""
ON_ANY_BASE = f"""
if command -v dnf; then
    dnf install -y --allowerasing systemd dbus python3 sudo openssh-server procps-ng iproute curl findutils
else
    apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y {" ".join(BARE_PACKAGES + TOOLS)}
fi
id ops || useradd --create-home --password '*' ops
printf 'ops ALL=(ALL) NOPASSWD: ALL\\nDefaults !fqdn\\n' > /etc/sudoers.d/ops
systemctl mask {MASKED}
systemctl disable ssh || systemctl disable sshd
"""
NETWORK, SUBNET = "cpuserve-lab", "10.89.77"
KEY = BUILD / "ssh-key"
ULIMITS = ("--ulimit=nofile=16384:16384", "--ulimit=nproc=16384:16384")
# At the same path on this machine and in its containers.
AUTHORITIES = BUILD / "authorities.pem"


@dataclass(frozen=True)
class Container:
    name: str
    memory: str
    debian: int = 13
    # On the private network, with no route out. Without one it shares this machine's network.
    address: str | None = None
    ssh_port: int = 22
    # Another distribution's image from a registry, in place of Debian.
    base_image: str | None = None

    @property
    def podman_name(self):
        return f"cpuserve-{self.name}"

    def start(self):
        self.remove()
        if self.address and podman("network", "exists", NETWORK, check=False).returncode:
            podman("network", "create", "--internal", f"--subnet={SUBNET}.0/24", f"--gateway={SUBNET}.1", NETWORK)
        network = [f"--network={NETWORK}", f"--ip={self.address}", "--dns=none"] if self.address else ["--network=host"]
        # As a machine's does, it outlasts a boot. With a new one, the others would not find it for up to a minute.
        network += [f"--mac-address=02:00:{socket.inet_aton(self.address).hex(':')}"] if self.address else []
        # For keepalived, and only in a network namespace of the container's own.
        network += ["--cap-add=NET_ADMIN,NET_RAW"] if self.address else []
        podman(
            *("run", "--detach", f"--name={self.podman_name}", f"--hostname={self.name}", "--systemd=always", *network),
            *(f"--memory={self.memory}", "--shm-size=2g", "--cap-add=SYS_ADMIN,SYS_NICE", "--pids-limit=8192"),
            *("--security-opt=apparmor=unconfined", *ULIMITS),
            f"--cpuset-cpus={two_cores()}",
            f"--volume={AUTHORITIES}:{AUTHORITIES}:ro",
            # For the host's own podman, which cannot put an overlay on an overlay.
            *("--cap-add=MKNOD,SYS_PTRACE", "--volume=/var/lib/containers"),
            derived_image(self.base_image) if self.base_image else image(self.debian, bool(self.address)),
            "/sbin/init",
        )
        listen = "0.0.0.0" if self.address else "127.0.0.1"
        script = f"""
            install -d -o ops /home/ops/.ssh
            echo '{public_key()}' > /home/ops/.ssh/authorized_keys
            echo 'ListenAddress {listen}:{self.ssh_port}' > /etc/ssh/sshd_config.d/lab.conf
            until systemctl is-system-running --wait 2>/dev/null | grep -qE 'running|degraded'; do sleep 0.2; done
            systemctl enable --now ssh || systemctl enable --now sshd
        """
        podman("exec", self.podman_name, "timeout", "90", "sh", "-ec", script)
        self.wait_for_ssh()

    def require_local(self):
        """Without the bridge, traffic for its subnet would leave by this machine's default route."""
        if self.address:
            with socket.socket() as probe:
                try:
                    probe.bind((f"{SUBNET}.1", 0))
                except OSError:
                    raise RuntimeError(f"{SUBNET}.1 is not on this machine, so the bench is not up") from None

    def wait_for_ssh(self):
        self.require_local()
        for _ in range(120):
            try:
                socket.create_connection((self.address or "127.0.0.1", self.ssh_port), 1).close()
            except OSError:
                time.sleep(0.5)
            else:
                return
        raise TimeoutError(f"{self.name} does not accept SSH")

    @contextmanager
    def powered_off(self):
        """To the others: its packets vanish, so no connection is closed and none is refused."""
        process = podman("inspect", "--format={{.State.Pid}}", self.podman_name).stdout.strip()
        route = [*SUDO, "nsenter", f"--target={process}", "--net", "ip", "route"]
        # Narrower than the bridge's own route, and so preferred.
        halves = [f"{SUBNET}.0/25", f"{SUBNET}.128/25"]
        for half in halves:
            subprocess.run([*route, "add", "blackhole", half], check=True)
        try:
            yield
        finally:
            for half in halves:
                subprocess.run([*route, "delete", "blackhole", half], check=True)

    @contextmanager
    def unplugged(self):
        """Its link dies, and then all of its processes. Afterwards it boots."""
        podman("exec", self.podman_name, "ip", "link", "set", "eth0", "down")
        podman("stop", "--time=0", self.podman_name)
        try:
            yield
        finally:
            podman("start", self.podman_name)
            self.wait_for_ssh()

    @contextmanager
    def booting_again(self):
        """A container ends when it reboots. During the block it is started again, as firmware would start a machine."""
        done = threading.Event()

        def keep_up():
            while not done.wait(2):
                if podman("inspect", "--format={{.State.Status}}", self.podman_name).stdout.strip() == "exited":
                    podman("start", self.podman_name, check=False)

        thread = threading.Thread(target=keep_up)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def remove(self):
        podman("rm", "--force", "--ignore", "--volumes", "--time=0", self.podman_name)


def public_key():
    if not KEY.exists():
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", KEY], check=True)
    return KEY.with_suffix(".pub").read_text().strip()


def two_cores():
    """Of one NUMA node, so that the plans have the same shape on any machine."""
    cores = max((node["cores"] for node in read_host()["numa_nodes"]), key=len)
    return format_list(cpu for core in cores[:2] for cpu in core)


def podman(*words, check=True):
    # crun refuses hybrid cgroup hierarchies.
    done = subprocess.run([*SUDO, "podman", "--runtime=runc", *words], capture_output=True, text=True, check=False)
    if check and done.returncode:
        raise RuntimeError(f"podman {' '.join(words[:2])} failed: {done.stderr}")
    return done


def build_images(containers):
    """Side by side, because a build keeps only one core busy."""
    on_debian = [host for host in containers if isinstance(host, Container) and not host.base_image]
    kinds = {(container.debian, bool(container.address)) for container in on_debian}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda kind: image(*kind), kinds))


def derived_image(base):
    name = f"localhost/cpuserve-lab:from-{hashlib.sha256(repr((base, ON_ANY_BASE)).encode()).hexdigest()[:8]}"
    if podman("image", "exists", name, check=False).returncode:
        podman("run", "--replace", "--name=cpuserve-base", "--network=host", *ULIMITS, base, "sh", "-ec", ON_ANY_BASE)
        podman("commit", "cpuserve-base", name)
        podman("rm", "cpuserve-base")
    return name


def host_packages(debian, is_offline):
    """A host with no route out has what a deploy would install, for a virtual environment and for an image."""
    platform = describe_platform(f"debian-{debian}")
    return (
        BARE_PACKAGES
        + TOOLS
        + [*platform["packages"], *platform["image_packages"], "haproxy", "keepalived", "nftables"] * is_offline
    )


def image(debian, is_offline):
    return debian_image(debian, host_packages(debian, is_offline))


def debian_image(debian, packages):
    """Built from Debian's packages, so no public registry is needed."""
    setup = SETUP if "systemd" in packages else ""
    name = f"localhost/cpuserve-lab:{debian}-{hashlib.sha256(repr((packages, setup)).encode()).hexdigest()[:8]}"
    if podman("image", "exists", name, check=False).returncode:
        print(f"Building a Debian {debian} image, which takes about a minute.", flush=True)
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            options = ["--quiet", "--variant=apt", f"--include={','.join(sorted(set(packages)))}"]
            with open(f"{scratch}/setup", "w") as script:
                script.write(setup)
            hook = f'--customize-hook=chroot "$1" sh -e < {scratch}/setup'
            subprocess.run([*SUDO, "mmdebstrap", *options, hook, SUITES[debian], f"{scratch}/root.tar"], check=True)
            podman("import", "--quiet", f"{scratch}/root.tar", name)
    return name
