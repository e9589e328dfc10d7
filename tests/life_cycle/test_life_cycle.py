"""One life cycle for each engine and kind of installation. Each case has a host with two replicas to itself."""

import hashlib
import json
import re
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import openai
import pytest

from lab import openvino_host, registry
from lab.benches import API_KEY, BENCHES, HUB_TOKEN, SERVED
from lab.containers import podman
from lab.wheel_files import write_wheel
from support import audits, isolation, traffic
from support.local import wait_until
from support.operator import Operator


@dataclass(frozen=True)
class Case:
    bench: str
    kind: str
    variables: dict = field(default_factory=dict)
    change: dict = field(default_factory=lambda: {"vllm_max_model_len": 1024})
    # The variables that move it to the other kind.
    other_kind: dict | None = None

    @property
    def is_real(self):
        return not self.bench.startswith("standin")


CASES = {
    "standin-image": Case("standin-image", "image", other_kind={"vllm_install_source": "pip"}),
    "vllm-venv": Case("vllm-venv", "venv", other_kind={"vllm_install_source": "image"}),
    "vllm-image": Case("vllm-image", "image"),
    "vllm-bundle": Case("vllm-bundle", "image"),
    "sglang-venv": Case("sglang", "venv", {"vllm_engine": "sglang"}),
    "ovms-archive": Case("ovms", "archive", change={"vllm_kv_cache_dtype": "u8"}),
}


RUNTIMES = "/opt/cpuserve/runtimes"


def versions(packages):
    return sorted((re.sub(r"[-_.]+", "-", one["name"]).lower(), one["version"]) for one in packages)


class Site(Operator):
    def __init__(self, case):
        super().__init__(BENCHES[case.bench])
        self.case, self.name, self.answered = case, self.bench.containers[0].name, 0
        self.run = self.host(self.name).check_output
        address = self.bench.containers[0].address or "127.0.0.1"
        self.api = traffic.client(f"http://{address}:{self.bench.variables['vllm_port']}", API_KEY)

    def playing(self, playbook, *options, **variables):
        return super().playing(playbook, *options, **self.case.variables | variables)

    def uses(self):
        return json.loads(self.run("cat /etc/cpuserve/current/record.json"))["uses"]["default"]

    def images(self):
        return self.run("if command -v podman >/dev/null; then podman images --all --quiet; fi").split()

    def audit(self, *options):
        """The run, the host's part of its report, and the bills of its installation and its system."""
        run = self.attempt(audits.documented_playbook(), *options)
        assert "Wrote audit.json" in run.output, run.output[-6000:]
        report, bills = audits.read(self.bench.folder)
        own = report["hosts"][self.name]
        return run, own, bills[own["services"]["default"]], bills[own["system"]]

    def installers_list(self):
        """The runtime's and the overlay's packages, according to pip or uv."""
        uses = self.uses()
        if uses["kind"] == "image":
            commands = ["podman exec cpuserve-vllm-default-0 python3 -m pip list --disable-pip-version-check"]
        else:
            listing = f"{self.uv()} pip list --no-cache --python={RUNTIMES}/{uses['runtime']}/venv"
            commands = [listing, f"{listing} --target={RUNTIMES}/{uses['overlay']}/packages"]
        return versions(one for command in commands for one in json.loads(self.run(f"{command} --format=json")))

    def uv(self):
        return self.run("find /opt/cpuserve/tools -type f -name 'uv*'").split()[0]

    def usage(self):
        """The sum of each column of status, whether or not the replicas are up."""
        (self.bench.folder / "status.json").unlink(missing_ok=True)
        self.attempt("status")
        rows = self.report("status.json")["usage"]
        return {key: sum(row[key] for row in rows) for key in ("requests", "answer_tokens", "refusals")}

    @contextmanager
    def restarting_under_load(self, label):
        before, options = self.starts(self.name)[self.name], {} if self.case.is_real else traffic.HALF_A_SECOND
        # Two real streams would leave a replica that starts no core.
        clients = 1 if self.case.is_real else 2
        with traffic.steady_load(self.api, SERVED, clients, at_least=10, **options) as (answers, failures):
            yield
        print(f"\n{label}: {answers.total()} answered, {failures.total()} failed.")
        self.answered += answers.total()
        assert failures == {}
        assert (len(before), set(before) & set(self.starts(self.name)[self.name])) == (2, set())


@pytest.fixture(scope="module", params=CASES, ids=lambda name: f"real-{name}" if CASES[name].is_real else name)
def site(request):
    case = CASES[request.param]
    with BENCHES[case.bench].running():
        site = Site(case)
        if case.kind == "archive":
            openvino_host.prepare(site)
        if case.bench == "vllm-bundle":
            assert site.run("ip route show default") == ""
            site.play("bundle")
            # From here on, neither the controller nor the host has a registry or a Hub to ask.
            case.variables.update(
                vllm_registry_password="wrong", vllm_download_env={"HF_ENDPOINT": "http://127.0.0.1:1"}
            )
        yield site


def test_a_dry_run_changes_nothing_and_a_deploy_answers(site):
    with site.changing_nothing(site.name):
        assert site.play("deploy", "--check", "--diff").changed[site.name] > 0
    output = site.play("deploy", "-vvv").output
    assert registry.PASSWORD not in output
    assert site.uses()["kind"] == site.case.kind
    answer = traffic.ask(site.api, SERVED, traffic.say("What is the capital of France?"), 16, temperature=0)
    assert ("Paris" if site.case.is_real else "word") in answer


def test_a_second_deploy_changes_nothing(site):
    before = site.starts(site.name)
    assert (site.play("deploy").changed, site.starts(site.name)) == ({site.name: 0}, before)


def test_each_process_is_unprivileged_on_its_cores_and_on_loopback(site):
    instance, uid = site.instances(site.name)[0], site.host(site.name).user("cpuserve").uid
    statuses = [site.run(f"cat /proc/{process}/status") for process in site.processes(site.name)]
    engine = [status for status in statuses if not re.match(r"Name:\s+(podman|conmon)\n", status)]
    assert engine
    for status in engine:
        assert re.search(rf"(?s)Uid:\s+{uid}\b.*CapBnd:\s+0+\n.*NoNewPrivs:\s+1\nSeccomp:\s+2", status)
        assert re.search(r"Cpus_allowed_list:\s+(\d+)\n", status)[1] in map(str, instance["allowed_cpus"])
    assert {listener.rpartition(":")[0] for listener in site.listeners(site.name)} == {"127.0.0.1"}
    if site.case.is_real:
        health_path = site.plan_on(site.name)["services"]["default"]["interface"]["health_path"]
        isolation.check_only_ours_may_call(site.host(site.name), instance["port"], SERVED, health_path)
    # sudo logs this command, so it must not hold the password itself.
    search = "grep -rls %s /etc /opt/cpuserve /run /var/log || true"
    assert site.run(search, registry.PASSWORD.replace("-", "[-]")) == ""


def test_a_change_fails_no_request(site):
    with site.restarting_under_load("Change"):
        site.play("deploy", **site.case.change)


def test_a_rollback_fails_no_request(site):
    first = site.run("readlink /etc/cpuserve/previous")
    with site.restarting_under_load("Rollback"):
        site.play("rollback", **site.case.change)
    assert site.run("readlink /etc/cpuserve/current") == first


@pytest.mark.long
def test_a_last_replica_restarts_behind_a_temporary_one(site):
    options = {} if site.case.is_real else traffic.HALF_A_SECOND
    with traffic.steady_load(site.api, SERVED, 1, **options) as (answers, failures):
        output = site.play("deploy", vllm_replicas=1, vllm_overflow="reject").output
    site.answered += answers.total()
    assert ("a temporary one, for which there is memory" in output, failures) == (True, {})
    assert site.run("sh -c %s", "ls -d /run/cpuserve-vllm-*") == "/run/cpuserve-vllm-default-0"
    site.play("deploy")


def test_a_move_to_the_other_kind_and_back_fails_no_request(site):
    """It is the last change, so that the removal finds both kinds."""
    if not site.case.other_kind:
        pytest.skip("this host can run only one kind")
    with site.restarting_under_load("Move"):
        site.play("deploy", **site.case.other_kind)
    assert {site.uses()["kind"], site.case.kind} == {"venv", "image"}
    with site.restarting_under_load("Move back"):
        site.play("deploy")
    assert site.uses()["kind"] == site.case.kind


@pytest.mark.long
def test_usage_outlasts_restarts_a_crash_a_swap_and_a_reboot(site):
    before = site.usage()
    assert before["requests"] >= site.answered
    answers = [
        site.api.chat.completions.create(model=SERVED, messages=traffic.say("Hi"), max_tokens=3) for _ in range(4)
    ]
    with pytest.raises(openai.NotFoundError):
        traffic.ask(site.api, "no such model")
    site.run("systemctl kill --signal=KILL 'cpuserve-vllm-*'")
    wait_until(lambda: "404" in site.run("cat /var/lib/cpuserve/refusals/refusals.json || true"))
    podman("restart", "--time=0", site.bench.containers[0].podman_name)
    site.bench.containers[0].wait_for_ssh()
    wait_until(lambda: site.host(site.name).run("systemctl is-active cpuserve-gateway").succeeded, 60)
    more = {"requests": 4, "answer_tokens": sum(one.usage.completion_tokens for one in answers), "refusals": 1}
    expected = {key: before[key] + more[key] for key in before}
    assert site.usage() == expected
    swap = {} if site.case.is_real else {"vllm_model": "lab/other"}
    site.play("deploy", **swap)
    traffic.ask(site.api, SERVED)
    after = site.usage()
    print(f"\nUsage: {before}, then {expected} after a crash and a reboot, and {after} after a deploy.")
    assert (after["requests"] > expected["requests"], after["refusals"]) == (True, expected["refusals"])
    model = site.report("status.json")["hosts"][site.name]["services"]["default"]["model"]
    assert model["name"] == swap.get("vllm_model", model["name"])
    assert site.uses()["model"].endswith(model["revision"] or model["name"])


def test_the_bill_of_materials_is_what_is_installed(site):
    uses, started = site.uses(), time.monotonic()
    with site.changing_nothing(site.name):
        run, report, bill, system = site.audit("--check", "-vvv")
    print(f"\nAudit: {len(bill['components'])} components in {time.monotonic() - started:.0f} s.")
    assert (run.status, run.changed, report["differences"]) == (0, {site.name: 0}, [])
    if uses["kind"] == "archive":
        assert audits.named(bill, "program/bin/ovms")["hashes"][0]["content"] in site.run("sha256sum /opt/ovms/bin/*")
    else:
        # An image's own system may have a Python too.
        packages = audits.parts(bill, "pypi", "generic")
        packages = [one for one in packages if "image:/usr/" not in audits.values(one, "location")[0]]
        assert versions(packages) == site.installers_list()
    query = "dpkg-query --show --showformat='${Package}=${Version} '"
    for own, prefix in [(system, ""), *[(bill, "podman exec cpuserve-vllm-default-0")] * (uses["kind"] == "image")]:
        listed = {f"{one['name']}={one['version']}" for one in audits.parts(own, "deb")}
        assert listed == set(site.run(f"{prefix} {query}").split())
    assert [one["version"] for one in audits.parts(bill, "oci")] == re.findall("sha256:.*", uses.get("image", ""))
    (model,) = (one for one in bill["components"] if one["type"] == "machine-learning-model")
    sums = site.run(
        "sh -c %s", f"cd '{uses['model']}' && sha256sum {' '.join(one['name'] for one in model['components'])}"
    )
    assert [f"{one['hashes'][0]['content']}  {one['name']}" for one in model["components"]] == sums.splitlines()
    if site.case.is_real and uses["kind"] != "archive":
        assert model["licenses"] == [{"license": {"name": "apache-2.0"}}]
    ports = {int(row.split()[3].rpartition(":")[2]) for row in site.run("ss -Hlnt").splitlines()}
    ours = {one["name"]: one["port"] for one in report["listeners"] if one["name"]}
    assert (ours.keys(), set(ours.values()) <= ports) == ({"gateway", "default-0", "default-1"}, True)
    assert report["gateways"]["gateway"]["key_labels"] == list(site.bench.variables.get("vllm_api_keys", ()))
    secrets = (API_KEY[:12], hashlib.sha256(API_KEY.encode()).hexdigest()[:8], HUB_TOKEN, registry.PASSWORD[:17])
    said = (run.output + audits.all_text(site.bench.folder)).lower()
    assert [secret for secret in secrets if secret in said] == []


def test_the_audit_shows_what_was_changed_by_hand(site, tmp_path):
    uses, wheel = site.uses(), tmp_path / "setuptools-999-py3-none-any.whl"
    write_wheel(wheel, [("setuptools/__init__.py", "")], "Metadata-Version: 2.1\nName: setuptools\nVersion: 999\n")
    site.upload(site.name, wheel, target := f"/srv/by-hand/{wheel.name}")
    guard = site.run(f"find {RUNTIMES}/{uses['overlay']} -name guard.py -o -name cpuserve_guard.py")
    site.run("sh -c %s", f"echo '# edited' >> {guard}")
    tag = f"localhost/cpuserve:{uses['runtime']}"
    if uses["kind"] == "image":
        options = "--name=by-hand --cgroups=disabled --ulimit=host --network=host --volume=/srv/by-hand:/srv/by-hand"
        site.run(f"podman --runtime=crun run {options} --entrypoint=python3 {tag} -m pip install --no-index {target}")
        original = site.run("podman image inspect --format={{.Id}} %s", tag)
        replacement = site.run(f"podman commit --quiet by-hand {tag}")
    elif uses["kind"] == "venv":
        site.run(f"{site.uv()} pip install --no-cache --no-index --python={RUNTIMES}/{uses['runtime']}/venv {target}")
    else:
        site.run("sh -c %s", "echo '# edited' >> /opt/ovms/bin/ovms")
    run, report, bill, _system = site.audit()
    print("", *report["differences"], sep="\n")
    assert run.status != 0
    expected = [f"was changed: {guard.partition(uses['overlay'] + '/')[2]}."]
    if uses["kind"] == "archive":
        expected.append("was changed: program/bin/ovms.")
    else:
        changed = audits.named(bill, "setuptools")
        assert changed["version"] == "999"
        expected += audits.values(changed, "difference")
        assert expected[1].startswith("The package setuptools is 999, but ")
    if uses["kind"] == "image":
        expected += [f"The image's id is {replacement}", f"default-0 runs the image {original}"]
        assert audits.parts(bill, "oci") == []
        site.run(f"sh -ec 'podman rm by-hand; podman tag {original} {tag}; podman rmi {replacement}'")
    assert [text for text in expected if not any(text in found for found in report["differences"])] == []


def test_removal_leaves_only_the_models_until_asked(site):
    # systemd clears what a power cut left in /var/tmp when the boot's id changes, which a container's never does.
    leftovers = "find /etc /opt /var -xdev -name 'systemd-private-*' -prune -o -iname '*cpuserve*' -print -prune"
    downloads = site.run("ls /var/lib/cpuserve/models || true")
    assert bool(site.images()) == (site.case.kind == "image" or bool(site.case.other_kind))
    site.play("remove", vllm_allow_downtime=True)
    with pytest.raises(openai.APIConnectionError):
        site.api.models.list()
    assert (site.run("ls /var/lib/cpuserve/models || true"), site.images()) == (downloads, [])
    assert not site.host(site.name).user("cpuserve").exists
    site.play("remove", vllm_remove_models=True)
    assert (site.run(leftovers), site.play("remove").changed) == ("", {site.name: 0})
    assert site.host(site.name).file("/opt/ovms/bin/ovms").exists == (site.case.kind == "archive")
