"""The collection installed as users install it, away from the checkout."""

import os
import tarfile
import time

import pytest

from lab import ROOT, release
from lab.benches import BENCHES
from lab.models import write_model

OLDEST, NEWEST = release.SERIES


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
        *("docs", "inventories", "meta", "playbooks", "plugins", "roles"),
    }
    assert not any("__pycache__" in name for name in names)


@pytest.mark.parametrize(
    ("route", "series", "pydantic"), [("tarball", OLDEST, "pydantic==2.7.0"), ("git", NEWEST, "pydantic")]
)
def test_each_route_deploys_with_no_deprecation(tmp_path, tarball, bench, route, series, pydantic):
    started = time.monotonic()
    command = installed(tmp_path, tarball if route == "tarball" else f"git+file://{ROOT}", series, pydantic)
    ready = time.monotonic()
    for playbook in ("deploy", "status", "remove"):
        done = command("ansible-playbook", "-i", bench.inventory, f"cpuserve.llm.{playbook}")
        assert done.returncode == 0, done.stdout[-5000:]
        # cryptography's own warning, on import, is not the collection's.
        assert "[DEPRECATION WARNING]" not in done.stdout
    print(f"\n{route} on {series}: installed in {ready - started:.0f} s, ran in {time.monotonic() - ready:.0f} s.")


def test_a_missing_pydantic_gives_one_line(tmp_path, tarball):
    command = installed(tmp_path, tarball, OLDEST)
    done = command("ansible-playbook", "-i", ROOT / "inventories/what-if", "cpuserve.llm.plan")
    assert (done.returncode, "Traceback" in done.stdout) == (2, False)
    assert f"cpuserve.llm needs pydantic: {tmp_path}/venv/bin/python -m pip install" in done.stdout


def test_the_public_modules_run_on_the_oldest_python_and_all_host_code_imports(tmp_path):
    python = release.succeed("uv", "python", "find", "--no-project", release.OLDEST_HOST_PYTHON).strip()
    for module, arguments in (("host_facts", ""), ("model_info", f"model={write_model(tmp_path)}"), ("_survey", "")):
        interpreter = f"ansible_python_interpreter={python}"
        assert "SUCCESS" in release.succeed(
            "ansible", "localhost", "-m", f"cpuserve.llm.{module}", "-a", arguments, "-e", interpreter
        )
    files = (path.relative_to(ROOT).with_suffix("") for path in (ROOT / "plugins/module_utils").rglob("*.py"))
    release.succeed(python, "-B", "-c", "; ".join(f"import {'.'.join(file.parts)}" for file in files), cwd=ROOT)


def test_the_unit_tests_on_the_newest_ansible_core(tmp_path):
    programs = release.controller(tmp_path / "venv", NEWEST, "pydantic", "pytest", "hypothesis", "openai", "trustme")
    env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    print(release.succeed(programs / "pytest", "-q", cwd=ROOT, env=env).splitlines()[-1])
