"""The sets of containers that the demo and the Molecule scenarios run on, and their inventories."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import trustme
import yaml

from lab import BUILD, CHAT_MODEL, EMBEDDING_MODEL, ROOT, locked, models, registry, released, vm, wheels
from lab.containers import AUTHORITIES, KEY, NETWORK, SUBNET, Container, build_images, podman
from support.certificates import authority_of, pair

API_KEY = "lab-key-7f3a 'quoted\" 100%,$HOME"
HUB_TOKEN = "hf_labtoken5d41402abc"
SERVED, SIDE = "assistant", "helper"
TEAM_KEYS = {team: f"{team}-key-41c9" for team in ("ops", "support", "search", "reports")}
PAGE_PORT = 18006
TRUST = {"SSL_CERT_FILE": str(AUTHORITIES)}
BASE_IMAGE = os.environ.get("CPUSERVE_TEST_IMAGE")


@dataclass(frozen=True)
class Bench:
    name: str
    containers: list[Container]
    mirror_port: int
    variables: dict = field(default_factory=dict)

    @property
    def folder(self):
        return BUILD / "benches" / self.name

    @property
    def inventory(self):
        return self.folder / "inventory.yml"

    @property
    def mirror_address(self):
        return f"{SUBNET}.1" if self.containers[0].address else "127.0.0.1"

    @property
    def mirror(self):
        return f"http://{self.mirror_address}:{self.mirror_port}"

    @property
    def registry_port(self):
        return self.mirror_port + 100

    def container(self, name):
        return next(container for container in self.containers if container.name == name)

    def up(self):
        self.down()
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        # Benches that come up together share their wheels, images and key.
        with locked("benches"):
            registry.trust()
            build_images(self.containers)
            groups = self.groups()
            mirror = [sys.executable, "-m", "lab.mirror", wheels.MIRROR, self.mirror_address, str(self.mirror_port)]
            servers = {"mirror": mirror}
            if "vllm_image" in groups["vllm"]["vars"]:
                servers["registry"] = registry.server(self.mirror_address, self.registry_port)
        # Or a bench that goes down could remove the network just before this one joins it.
        with locked("network"):
            for container in self.containers:
                container.start()
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        for name, command in servers.items():
            process = subprocess.Popen(command, start_new_session=True, **quiet)
            (self.folder / f"{name}.pid").write_text(str(process.pid))
        connection = {
            "ansible_user": "ops",
            "ansible_ssh_private_key_file": str(KEY),
            "ansible_ssh_common_args": "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR",
            "ansible_pipelining": True,
            "ansible_python_interpreter": "/usr/bin/python3",
        }
        addresses = {
            container.name: {"ansible_host": container.address or "127.0.0.1", "ansible_port": container.ssh_port}
            for container in self.containers
        }
        self.inventory.write_text(yaml.safe_dump({"all": {"vars": connection, "hosts": addresses, "children": groups}}))

    def down(self):
        self.inventory.unlink(missing_ok=True)
        for container in self.containers:
            container.remove()
        if self.containers[0].address:
            with locked("network"):
                podman("network", "rm", NETWORK, check=False)
        for note in self.folder.glob("*.pid"):
            process = Path("/proc", note.read_text())
            if process.exists() and os.fsencode(BUILD) in (process / "cmdline").read_bytes():
                os.kill(int(process.name), signal.SIGTERM)
            note.unlink()

    @contextmanager
    def running(self):
        self.up()
        try:
            yield
        finally:
            self.down()

    def groups(self):
        """One bare host with the network, installing real vLLM by the default route."""
        variables = self.real_engine() | {"vllm_model": CHAT_MODEL, **self.variables}
        if self.containers[0].base_image:
            # The mirror's PyTorch is for Debian 13's Python, and a machine with a registry reaches the real sources.
            del variables["vllm_release_url"], variables["vllm_torch_index_url"]
        return {"vllm": {"hosts": {self.containers[0].name: None}, "vars": variables}}

    def from_registry(self, image):
        return {
            "vllm_image": f"{self.mirror_address}:{self.registry_port}/{image[0]}",
            "vllm_registry_username": registry.USER,
            "vllm_registry_password": registry.PASSWORD,
        }

    def real_engine(self):
        """The mirrors of the wheel and, for a bench with a Debian 12 host, of the image."""
        wheels.release_wheel()
        wheels.torch_wheel()
        needs_image = any(host.debian == 12 and not host.base_image for host in self.containers)
        inherited = {name: os.environ[name] for name in registry.INDEX_AND_PROXY if os.environ.get(name)}
        return {
            "vllm_release_url": f"{self.mirror}/releases",
            "vllm_torch_index_url": f"{self.mirror}/torch",
            "vllm_download_env": inherited | {"no_proxy": f"localhost,{self.mirror_address}", **TRUST},
            "vllm_kv_cache_space": 1,
            **(self.from_registry(registry.real_image()) if needs_image else {}),
        }


class Fleet(Bench):
    """Hosts of unequal memory with no route out, behind one gateway, with TLS and a key at both levels."""

    def groups(self):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        authority.private_key_pem.write_to_path(self.folder / "ca.key")
        tls = {host.name: pair(authority, host.name, host.address, prefix="vllm_") for host in self.containers}
        shared, own = self.engines()
        front = {"vllm_bind_address": "0.0.0.0", "vllm_api_keys": {"app": API_KEY}, "vllm_metrics_port": 9400}
        front["vllm_monitoring_dir"] = str(self.folder / "monitoring")
        trust = {"vllm_gateway_ca": authority.cert_pem.bytes().decode()}
        gateway = self.containers[0].name
        return {
            "vllm": {"hosts": {name: tls[name] | own[name] for name in own}, "vars": front | shared},
            "vllm_gateway": {"hosts": {gateway: tls[gateway]}, "vars": front | trust},
        }

    def engines(self):
        wheels.uv_wheel()
        wheels.standin_wheel()
        models.publish(wheels.MIRROR, "lab/tiny")
        models.publish(wheels.MIRROR, "lab/other", rows=2048)
        models.publish(wheels.MIRROR, "lab/large", rows=80_000)
        (wheels.MIRROR / "hub/lab/tiny/token").write_text(HUB_TOKEN)
        shared = {
            "vllm_model": "lab/tiny",
            "vllm_hf_token": HUB_TOKEN,
            "vllm_served_names": [SERVED],
            "vllm_concurrency": 4,
            "vllm_install_source": "pip",
            "vllm_pip_packages": ["vllm"],
            "vllm_download_env": {"PIP_INDEX_URL": f"{self.mirror}/simple", "HF_ENDPOINT": self.mirror},
            "vllm_start_timeout": 120,
        }
        return shared, {"large": {"vllm_replicas": 2}, "medium": {}, "small": {}}


class StandinImage(Bench):
    """One host with no route out, whose mirrors have the stand-in as an image and as a wheel."""

    def groups(self):
        variables = Fleet.engines(self)[0] | self.from_registry(registry.standin_image()) | self.variables
        variables["vllm_download_env"] |= TRUST
        del variables["vllm_install_source"]
        return {"vllm": {"hosts": {self.containers[0].name: None}, "vars": variables}}


class Crowd(Fleet):
    """Equal hosts, as many as a benchmark needs."""

    def engines(self):
        return super().engines()[0], {container.name: {} for container in self.containers[1:]}


class Uncertified(Crowd):
    """With an address and a key, and no certificate or metrics."""

    def groups(self):
        (shared, own), front = self.engines(), {"vllm_bind_address": "0.0.0.0", "vllm_api_keys": {"app": API_KEY}}
        gateway = {"hosts": {self.containers[0].name: None}, "vars": front}
        return {"vllm": {"hosts": own, "vars": front | shared}, "vllm_gateway": gateway}


class TwoModels(Fleet):
    """Three hosts with one replica of the main model each, of which two serve a side model too."""

    def engines(self):
        both = {"vllm_services": {"default": {}, "side": {"model": "lab/other", "served_names": [SIDE]}}}
        names = [container.name for container in self.containers[1:4]]
        return super().engines()[0], dict(zip(names, (both, both, {}), strict=True))


class TwoGateways(TwoModels):
    """The last container is a second fleet gateway, and the two share a floating address."""

    def groups(self):
        groups, authority = super().groups(), authority_of(self)
        for group in groups.values():
            # Or a shared connection to a machine that was unplugged would outlast its next boot.
            group["vars"]["ansible_ssh_extra_args"] = "-o ServerAliveInterval=3"
        groups["vllm_gateway"]["vars"]["vllm_gateway_floating_address"] = self.floating_address
        groups["vllm_gateway"]["hosts"] = {
            gate.name: pair(authority, gate.name, gate.address, self.floating_address, prefix="vllm_")
            for gate in (self.containers[0], self.containers[-1])
        }
        return groups

    @property
    def floating_address(self):
        return f"{SUBNET}.{int(self.containers[0].address.rpartition('.')[2]) + 9}"


class Healing(TwoGateways):
    """Four replicas of one model."""

    def engines(self):
        return super().engines()[0], {"host-12": {"vllm_replicas": 2}, "host-13": {}, "spare": {}}


class Upgrade(Fleet):
    """A host with two replicas and a host with one, for the last release to deploy."""

    def engines(self):
        released.offer_released_engine()
        shared = super().engines()[0] | {
            "vllm_download_env": {"PIP_INDEX_URL": f"{self.mirror}/{released.INDEX.name}", "HF_ENDPOINT": self.mirror},
            "vllm_workload": "brief",
            "vllm_custom_workloads": {"brief": {"isl": 192, "osl": 8, "shared_prefix_tokens": 128}},
        }
        return shared, {"pair": {"vllm_replicas": 2}, "single": {}}


class RealFleet(Fleet):
    def engines(self):
        shared = self.real_engine() | {
            # Its tests start engines a dozen times, each on one core.
            "vllm_enforce_eager": True,
            "vllm_install_source": "bundle",
            "vllm_bundle": str(BUILD / "bundle"),
            "vllm_bundle_platforms": [f"debian-{release}-{wheels.ARCH}" for release in (12, 13)],
        }
        chat = {"vllm_model": CHAT_MODEL, "vllm_served_names": [SERVED], "vllm_replicas": 2, "vllm_concurrency": 8}
        return shared, {"large": chat, "medium": {"vllm_model": EMBEDDING_MODEL, "vllm_kv_cache_space": None}}


class Company(Bench):
    """The documented inventory on one host with the network, which is its own fleet gateway too."""

    def groups(self):
        documented = (ROOT / "inventories/company/group_vars/all.yml").read_text()
        for team, key in TEAM_KEYS.items():
            documented = documented.replace(f"{{{{ lookup('ansible.builtin.env', '{team.upper()}_KEY') }}}}", key)
        group = super().groups()["vllm"]
        del group["vars"]["vllm_model"]
        group["vars"] = yaml.safe_load(documented) | group["vars"]
        return {"vllm": group, "vllm_gateway": {"hosts": dict(group["hosts"])}}


class OwnGateway(Bench):
    """One host with the network, which is its own fleet gateway too."""

    def groups(self):
        group = super().groups()["vllm"]
        return {"vllm": group, "vllm_gateway": {"hosts": dict(group["hosts"])}}


class Bundled(Bench):
    """One host that installs real vLLM from a bundle."""

    def groups(self):
        groups, platform = super().groups(), f"debian-{self.containers[0].debian}-{wheels.ARCH}"
        bundle = {"vllm_bundle": str(self.folder / "bundle"), "vllm_bundle_platforms": [platform]}
        groups["vllm"]["vars"] |= {"vllm_install_source": "bundle", **bundle}
        return groups


class WithTorchvision(Bench):
    """The official wheel of vLLM brings torchvision, which SGLang imports. The bench's own does not."""

    def groups(self):
        groups, wheel = super().groups(), wheels.torchvision_wheel().relative_to(wheels.MIRROR)
        groups["vllm"]["vars"]["vllm_extra_packages"] = [f"torchvision @ {self.mirror}/{wheel}"]
        return groups


class EitherKind(Bench):
    """A host that can run both the wheel and the image."""

    def real_engine(self):
        return super().real_engine() | self.from_registry(registry.real_image())


class Machine(Fleet):
    """One virtual machine under two names, so that its fleet gateway reaches its engines as another host's."""

    def up(self):
        super().up()
        self.containers[0].upload(models.write_model(self.folder / "tiny"), "/srv")
        self.containers[0].upload(AUTHORITIES, "/srv")

    def groups(self):
        guest = self.containers[0]
        port, metrics_port, fleet_port = guest.forwarded
        front = {"vllm_bind_address": "0.0.0.0", "vllm_api_keys": {"app": API_KEY}, "vllm_open_firewall": True}
        front |= {"ansible_timeout": 120, "vllm_allow_plain_http": True}
        own = {"vllm_port": port, "vllm_metrics_port": metrics_port, "vllm_advertise_address": vm.DNS_NAME}
        own |= {"vllm_replicas": 2, "vllm_kv_cache_space": "256MiB", "vllm_start_timeout": 600}
        own["vllm_extra_env"] = {"STANDIN_CACHE_COPIES": "1"}
        # The mirror has that address in the guest alone. So the model is a folder, since the controller asks a Hub too.
        own |= {"vllm_model": "/srv/tiny", "vllm_download_env": {"PIP_INDEX_URL": f"http://{vm.MIRROR_ADDRESS}/simple"}}
        own["vllm_download_env"]["SSL_CERT_FILE"] = f"/srv/{AUTHORITIES.name}"
        # For the same reason, the image is named by its digest. Only a test that asks for an image gets it.
        image = registry.standin_image()
        shared = self.from_registry(image) | {"vllm_image": f"{vm.MIRROR_ADDRESS}/{'@'.join(image)}"}
        gate = {"ansible_host": "127.0.0.1", "ansible_port": guest.ssh_port, "vllm_gateway_port": fleet_port}
        return {
            "vllm": {"hosts": {guest.name: None}, "vars": front | self.engines()[0] | shared | own},
            "vllm_gateway": {"hosts": {"gate": gate}, "vars": front},
        }


GATE = Container("gate", "1g", 13, f"{SUBNET}.10")
LARGE = Container("large", "12g", 12, f"{SUBNET}.11")
MEDIUM = Container("medium", "6g", 12, f"{SUBNET}.12")
SMALL = Container("small", "5g", 13, f"{SUBNET}.13")
CROWD = [Container(f"crowd-{number}", "5g", 12, f"{SUBNET}.{100 + number}") for number in range(20)]
UPGRADED = [
    Container("front", "1g", 12, f"{SUBNET}.30"),
    Container("pair", "12g", 12, f"{SUBNET}.31"),
    Container("single", "6g", 12, f"{SUBNET}.32"),
]
EMBEDDED = [
    Container("edge-1", "1g", 13, f"{SUBNET}.40"),
    *(Container(f"llm-{number}", "5g", 12, f"{SUBNET}.{40 + number}") for number in (1, 2)),
]
SAFE = [
    Container("lobby", "1g", 12, f"{SUBNET}.90"),
    *(Container(f"safe-{number}", "5g", 11 + number, f"{SUBNET}.{90 + number}") for number in (1, 2)),
]
MISHANDLED = [
    Container("door", "512m", 13, f"{SUBNET}.60"),
    Container("one", "10g", 12, f"{SUBNET}.61"),
    Container("two", "10g", 13, f"{SUBNET}.62"),
    Container("three", "6g", 12, f"{SUBNET}.63"),
]
SOAKED = [
    Container("soak-gate", "1g", 12, f"{SUBNET}.70"),
    *(Container(f"soak-{number}", "10g", 12 + number // 3, f"{SUBNET}.{70 + number}") for number in (1, 2, 3)),
    Container("soak-gate-2", "1g", 13, f"{SUBNET}.74"),
]
HEALING = [
    Container("gate-12", "1g", 12, f"{SUBNET}.20"),
    Container("host-12", "12g", 12, f"{SUBNET}.21"),
    Container("host-13", "12g", 13, f"{SUBNET}.22"),
    Container("spare", "6g", 12, f"{SUBNET}.23"),
    Container("gate-13", "1g", 13, f"{SUBNET}.24"),
]
MAINTAINED = [
    Container("yard-gate-12", "1g", 12, f"{SUBNET}.130"),
    *(Container(f"yard-{number}", "10g", 12 + number % 2, f"{SUBNET}.{130 + number}") for number in (1, 2, 3)),
    Container("yard-gate-13", "1g", 13, f"{SUBNET}.134"),
]
CHANGED = [
    Container("porter", "1g", 12, f"{SUBNET}.140"),
    *(Container(f"day-{number}", "10g", 11 + number, f"{SUBNET}.{140 + number}") for number in (1, 2)),
]
SPEED = {
    "vllm_port": 18002,
    "vllm_kv_cache_space": None,
    "vllm_concurrency": 8,
    "vllm_workload": "bench",
    "vllm_custom_workloads": {"bench": {"isl": 256, "osl": 64}},
}
# Sized for requests of one block, and for no more than eight of them.
UNDERSIZED = {
    "vllm_port": 18001,
    "vllm_api_keys": {"app": API_KEY},
    "vllm_metrics_bind_address": "127.0.0.1",
    "vllm_metrics_port": 19401,
    "vllm_monitoring_dir": str(BUILD / "benches/measuring/monitoring"),
    "vllm_dtype": "float32",
    "vllm_enforce_eager": True,
    "vllm_kv_cache_space": "54MiB",
    "vllm_concurrency": 8,
    "vllm_workload": "short",
    "vllm_custom_workloads": {"short": {"isl": 64, "osl": 32}},
}
COMPANY = {
    "vllm_bind_address": "127.0.0.1",
    "vllm_port": 18004,
    "vllm_gateway_port": 18005,
    "vllm_metrics_bind_address": "127.0.0.1",
    "vllm_metrics_port": 19404,
    "vllm_gateway_metrics_port": 19405,
    "vllm_monitoring_dir": str(BUILD / "benches/company/monitoring"),
    "vllm_cors_origins": [f"http://127.0.0.1:{PAGE_PORT}"],
    # Whisper needs the first two, and SmolVLM the last.
    "vllm_extra_packages": ["av", "soundfile", "num2words"],
}
ON_DISK = {
    "vllm_port": 18007,
    "vllm_disk_cache_size": "512MiB",
    "vllm_disk_cache_dir": "/srv/kv cache",
    "vllm_workload": "manual",
    "vllm_custom_workloads": {"manual": {"isl": 2048, "osl": 16, "shared_prefix_tokens": 2000}},
}
TWO_ENGINES = {
    "vllm_port": 18008,
    "vllm_served_names": [SERVED, SIDE],
    "vllm_replicas": 2,
    "vllm_enforce_eager": True,
    "vllm_workload": "short",
    "vllm_custom_workloads": {"short": {"isl": 512, "osl": 16, "shared_prefix_tokens": 256}},
    "vllm_max_model_len": 4096,
}
OPENVINO = {
    "vllm_port": 18009,
    "vllm_engine": "ovms",
    "vllm_model": "/srv/models/SmolLM2-135M-Instruct",
    "vllm_served_names": [SERVED],
    "vllm_install_source": "existing",
    "vllm_existing_path": "/opt/ovms",
    "vllm_replicas": 2,
    "vllm_kv_cache_space": 2,
}
AGENTS = {
    "vllm_port": 18015,
    "vllm_gateway_port": 18016,
    "vllm_model": "ibm-granite/granite-4.0-350m",
    "vllm_workload": "agent",
    "vllm_kv_cache_space": None,
}
GGUF = {
    "vllm_port": 18017,
    "vllm_metrics_port": 19417,
    "vllm_monitoring_dir": str(BUILD / "benches/gguf/monitoring"),
    "vllm_api_keys": {"app": API_KEY},
    "vllm_served_names": [SERVED],
    "vllm_replicas": 2,
    "vllm_workload": "short",
    "vllm_custom_workloads": {"short": {"isl": 512, "osl": 16, "shared_prefix_tokens": 256}},
    "vllm_enforce_eager": True,
}
TWO_REPLICAS = {"vllm_replicas": 2, "vllm_served_names": [SERVED]}
SMALL_PAIR = TWO_ENGINES | TWO_REPLICAS
OPEN = {"vllm_port": 8000, "vllm_bind_address": "0.0.0.0", "vllm_api_keys": {"app": API_KEY}}
OPEN |= {"vllm_allow_plain_http": True}
BENCHES = {
    bench.name: bench
    for bench in (
        Bench("demo", [Container("demo", "8g", ssh_port=22201)], 18091),
        Bench(
            "default", [Container("host", "10g", ssh_port=22202, base_image=BASE_IMAGE)], 18092, {"vllm_port": 18000}
        ),
        # The tutorial's own inventory names the port that clients use.
        Bench("tutorial", [Container("tutorial", "8g", ssh_port=22206)], 18087),
        Bench("measuring", [Container("measured", "8g", ssh_port=22203)], 18096, UNDERSIZED),
        Bench("quantised", [Container("quantised", "8g", ssh_port=22205)], 18085, {"vllm_port": 18003}),
        Company("company", [Container("company", "16g", ssh_port=22207)], 18082, COMPANY),
        Bundled("disk_cache", [Container("cached", "10g", 12, ssh_port=22208)], 18081, ON_DISK),
        WithTorchvision("sglang", [Container("engines", "14g", ssh_port=22209)], 18080, TWO_ENGINES),
        Bench("ovms", [Container("openvino", "10g", 12, ssh_port=22211)], 18079, OPENVINO),
        OwnGateway("agents", [Container("agentic", "16g", ssh_port=22216)], 18069, AGENTS),
        Bench("gguf", [Container("llamas", "12g", ssh_port=22217)], 18068, GGUF),
        Bench("speed-venv", [Container("in-venv", "10g", ssh_port=22214)], 18074, SPEED | {"vllm_port": 18013}),
        Bench("speed-image", [Container("in-image", "10g", 12, ssh_port=22215)], 18075, SPEED | {"vllm_port": 18014}),
        Bench("speed", [Container("speed", "12g", ssh_port=22204)], 18097, SPEED),
        StandinImage("standin-image", [Container("boxed", "10g", 12, f"{SUBNET}.80")], 18070, TWO_REPLICAS | OPEN),
        EitherKind(
            "vllm-venv", [Container("wheeled", "12g", ssh_port=22212)], 18071, SMALL_PAIR | {"vllm_port": 18011}
        ),
        Bench(
            "vllm-image",
            [Container("imaged", "12g", 12, ssh_port=22213, base_image=BASE_IMAGE)],
            18072,
            SMALL_PAIR | {"vllm_port": 18012},
        ),
        Bundled("vllm-bundle", [Container("gapped", "12g", 12, f"{SUBNET}.81")], 18073, SMALL_PAIR | OPEN),
        Crowd("install", [Container("porch", "1g", 13, f"{SUBNET}.50"), CROWD[0]], 18099),
        Crowd("crowd", [GATE, *CROWD], 18098),
        Crowd("embedded", EMBEDDED, 18086),
        Uncertified("safety", SAFE, 18078),
        Upgrade("upgrade", UPGRADED, 18088),
        Fleet("fleet", [GATE, LARGE, MEDIUM, SMALL], 18093),
        Fleet("faults", [GATE, LARGE, MEDIUM, SMALL], 18094),
        TwoModels("mistakes", MISHANDLED, 18084),
        TwoGateways("soak", SOAKED, 18083),
        Healing("healing", HEALING, 18067),
        TwoGateways("maintenance", MAINTAINED, 18066),
        Crowd("changes", CHANGED, 18065),
        Bench("swap", [Container("lone", "12g", ssh_port=22219)], 18063, {"vllm_port": 18019}),
        RealFleet("real_fleet", [GATE, LARGE, replace(MEDIUM, debian=13)], 18095),
        Machine("vm", [vm.Guest("numa", 22210, (18010, 19410, 18020), 18089, 18189)], 18089),
    )
}
