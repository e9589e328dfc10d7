"""The collection installed as users install it, away from the checkout."""

import os
import sys
import tarfile
import time

import pytest

from lab import ROOT, release
from lab.benches import BENCHES, SERVED
from lab.mirror import serving
from lab.models import write_model
from support import traffic
from support.operator import Operator, Run

OLDEST, MIDDLE, NEWEST = release.SERIES


@pytest.fixture(scope="module")
def tarball():
    return release.tarball()


@pytest.fixture(scope="module")
def bench():
    with BENCHES["install"].running():
        yield BENCHES["install"]


def installed(folder, source, series, *packages):
    """Runs a command of that controller."""
    programs = release.controller(folder / "venv", series, *packages)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env |= {"ANSIBLE_COLLECTIONS_PATH": str(folder / "collections"), "ANSIBLE_NOCOLOR": "1"}
    release.succeed(programs / "ansible-galaxy", "collection", "install", source, env=env, cwd=folder)
    return lambda program, *words: release.run(programs / program, *words, env=env, cwd=folder)


def test_the_tarball_holds_no_development_files(tarball):
    with tarfile.open(tarball) as archive:
        names = archive.getnames()
    assert {name.partition("/")[0] for name in names} == {
        *("MANIFEST.json", "FILES.json", "README.md", "CHANGELOG.md", "LICENSE", "requirements.txt"),
        *("docs", "inventories", "meta", "packages", "playbooks", "plugins", "roles"),
    }
    assert not any("__pycache__" in name for name in names)


@pytest.mark.parametrize(
    ("route", "series", "pydantic"),
    [("tarball", OLDEST, "pydantic==2.7.0"), ("tarball", MIDDLE, "pydantic"), ("git", NEWEST, "pydantic")],
)
def test_each_controller_runs_a_fleet_with_no_deprecation(tmp_path, tarball, bench, route, series, pydantic):
    started = time.monotonic()
    command = installed(tmp_path, tarball if route == "tarball" else f"git+file://{ROOT}", series, pydantic)
    ready = time.monotonic()
    (tmp_path / "password").write_text("vault")
    vault = "--vault-password-file=password"
    # Before 2.19, Ansible would take this key for a list, and the variable for a template.
    key = command("ansible-vault", "encrypt_string", vault, "[1,2]").stdout.partition("!vault")[2].split("\nEncr")[0]
    odd = f"vllm_extra_env: {{NOTE: !unsafe '{{{{ nothing }}}}'}}\nvllm_api_keys:\n  app: !vault{key}\n"
    (tmp_path / "odd.yml").write_text(odd)

    def play(playbook, *options):
        done = command(
            "ansible-playbook", "-i", bench.inventory, vault, "-e@odd.yml", f"cpuserve.llm.{playbook}", *options
        )
        assert (done.returncode, release.deprecations(done.stdout)) == (0, []), done.stdout[-5000:]
        # ansible-core 2.22 blanks whatever a module has been given as no_log, wherever it shows later.
        assert [line for line in done.stdout.splitlines() if "$REDACTED$" in line] == []
        return Run(done.returncode, done.stdout)

    ops = Operator(bench)
    name = bench.containers[1].name
    assert play("deploy", "--check", "--diff").changed[name] > 0
    play("deploy")
    assert traffic.ask(traffic.client(ops.url("porch"), "[1,2]", ops.ca), SERVED)
    environment = ops.host(name).check_output("runuser -u cpuserve -- cat /proc/%s/environ", ops.worker(name))
    assert "NOTE={{ nothing }}" in environment.split("\0")
    assert set(play("deploy").changed.values()) == {0}
    play("deploy", "--limit", name, "-e", "vllm_max_model_len=1024")
    assert ops.plan_on(name)["services"]["default"]["max_model_len"] == 1024
    for playbook in ("rollback", "restart", "plan", "status", "benchmark", "audit"):
        play(playbook)
    (tmp_path / "patch.yml").write_text("- ansible.builtin.copy: {dest: /tmp/patched, content: patched}")
    play("maintain", "-e", f"vllm_maintain_tasks={tmp_path}/patch.yml", "-e", "vllm_maintain_reboot=never")
    assert ops.host(name).check_output("rm -v /tmp/patched")
    play("remove")
    print(f"\n{route} on {series}: installed in {ready - started:.0f} s, ran in {time.monotonic() - ready:.0f} s.")


@pytest.mark.parametrize(("packages", "found"), [([], ""), (["pydantic==1.10.22"], ", not 1.10.22")])
def test_a_missing_or_old_pydantic_gives_one_line(tmp_path, tarball, packages, found):
    command = installed(tmp_path, tarball, OLDEST, *packages)
    for playbook in ("plan", "bundle"):
        done = command("ansible-playbook", "-i", ROOT / "inventories/what-if", f"cpuserve.llm.{playbook}")
        assert (done.returncode, "Traceback" in done.stdout) == (2, False)
        assert f"needs pydantic 2.7 or later{found}: {tmp_path}/venv/bin/python -m pip install" in done.stdout


def test_an_unquoted_date_is_named_on_the_oldest_ansible_core(tmp_path, tarball):
    command = installed(tmp_path, tarball, OLDEST, "pydantic")
    (tmp_path / "date.yml").write_text("vllm_extra_env: {SINCE: 2024-01-09}\nvllm_hf_token: hf_secret")
    done = command("ansible-playbook", "-i", ROOT / "inventories/what-if", "-e@date.yml", "cpuserve.llm.plan")
    assert ("vllm_extra_env holds a date" in done.stdout, "hf_secret" in done.stdout) == (True, False)


def test_the_public_modules_run_on_the_oldest_python_and_all_host_code_imports(tmp_path):
    python = release.python(release.OLDEST_HOST_PYTHON)
    for module, arguments in (("host_facts", ""), ("model_info", f"model={write_model(tmp_path)}"), ("_survey", "")):
        interpreter = f"ansible_python_interpreter={python}"
        assert "SUCCESS" in release.succeed(
            "ansible", "localhost", "-m", f"cpuserve.llm.{module}", "-a", arguments, "-e", interpreter
        )
    # The one file that needs Ansible has run in model_info.
    paths = (path for path in (ROOT / "plugins/module_utils").rglob("*.py") if path.stem != "discreet_module")
    files = (path.relative_to(ROOT).with_suffix("") for path in paths)
    release.succeed(python, "-B", "-c", "; ".join(f"import {'.'.join(file.parts)}" for file in files), cwd=ROOT)


def test_the_oldest_python_follows_a_permanent_redirect(tmp_path):
    python = release.python(release.OLDEST_HOST_PYTHON)
    (tmp_path / "new").write_text("moved")
    script = (
        "import sys; from plugins.module_utils._base.downloads import Client; print(Client({}).get(sys.argv[1]).read())"
    )
    with serving(tmp_path) as mirror:
        mirror.obstacle = lambda path: path == "/old" and (308, {"Location": "/new"})
        assert release.succeed(python, "-B", "-c", script, f"{mirror.url}/old", cwd=ROOT) == "b'moved'\n"


@pytest.mark.parametrize(
    ("series", "tests"), [(OLDEST, "tests/unit/collection/test_playbooks.py"), (NEWEST, "tests/unit")]
)
def test_the_unit_tests_on_other_versions_of_ansible_core(tmp_path, series, tests):
    """The tests themselves need Python 3.11, so the oldest gives only its commands."""
    tools = (ROOT / "requirements-dev.in").read_text().splitlines()
    packages = [line for line in tools if not line.startswith(("#", "-r", "ansible", "molecule"))]
    programs = release.controller(tmp_path / "venv", series, "pydantic", *packages)
    env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    python = programs / "python" if series == NEWEST else sys.executable
    print(release.succeed(python, "-m", "pytest", "-q", tests, cwd=ROOT, env=env).splitlines()[-1])
