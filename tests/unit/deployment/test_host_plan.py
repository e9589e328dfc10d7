import json

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._system.platforms import describe_platform, platform_name
from lab.mirror import serving
from lab.models import publish
from support.deployment import after, deploy, disk, survey
from support.planning import GIB, Refusal, host

TWO = {"chat": {}, "embed": {"model": "/srv/encoder", "cores": 4}}


def files(result):
    return result["stage"]["configuration"]["files"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "none"),
        ({"workload": "code"}, "restart"),
        ({"extra_env": {"MY_TOKEN": "x"}}, "restart"),
        ({"version": "0.33.0"}, "restart"),
        ({"release_url": "https://mirror.example"}, "none"),
        ({"block_size": 128}, "none"),
        ({"api_keys": {"app": "key"}}, "gateway"),
        ({"port": 9000}, "gateway"),
        ({"state": "drained", "model": None}, "drain"),
        ({"state": "stopped", "model": "no/network"}, "stop"),
        ({"state": "absent", "model": None}, "remove"),
    ],
)
def test_what_a_change_would_do(change, expected):
    assert deploy(after(deploy()), **change)["change"] == expected


def test_an_edited_unit_is_repaired_and_restarted_only_if_it_ran():
    found = after(deploy())
    found["instances"]["default-0"]["files"]["default-0.service"] += "# edit\n"
    assert deploy(found)["change"] == "repair"
    found["instances"]["default-0"]["running"] = "edited"
    assert deploy(found)["change"] == "restart"


def test_leaving_a_service_out_keeps_it_and_absent_drops_it():
    found = after(deploy(services=TWO))
    kept = deploy(found, services={"chat": {}})
    assert (list(kept["plan"]["services"]), kept["instance_changes"]) == (["chat", "embed"], {})
    dropped = deploy(found, services={"chat": {}, "embed": {"state": "absent"}})
    assert dropped["instance_changes"] == {"chat-0": "restart", "embed-0": "remove"}


def test_another_embedding_model_under_the_same_name_needs_an_opt_in():
    found, swap = after(deploy(model="/srv/encoder", served_names="e")), {"model": "/srv/encoder2", "served_names": "e"}
    with pytest.raises(Refusal, match="vllm_allow_embedding_change"):
        deploy(found, **swap)
    assert deploy(found, **swap, allow_embedding_change=True)["change"] == "restart"


def test_text_stays_text_in_the_unit_and_its_environment():
    rendered = files(deploy(model='/home/a "b" %h $c', served_names="x %n $y", extra_env={"VLLM_NOTE": 'a "b" $c \\'}))
    assert r'serve "/home/a \"b\" %%h $$c"' in rendered["default-0.service"]
    assert '"--served-model-name=x %%n $$y"' in rendered["default-0.service"]
    assert "ProtectHome=read-only" in rendered["default-0.service"]
    assert r'NOTE="a \"b\" \$c \\"' in rendered["default-0.env"]


def test_no_secret_is_in_what_gets_registered():
    secrets = {
        "hf_token": "hunter2",
        "api_keys": {"app": "hunter2"},
        "extra_env": {"MY_TOKEN": "hunter2"},
        "download_env": {"https_proxy": "http://me:hunter2@proxy"},
        "release_url": "https://me:hunter2@mirror.example",
    }
    assert "hunter2" not in json.dumps(deploy(**secrets))


@pytest.mark.parametrize(
    ("found", "variables", "words"),
    [
        ({"glibc": "2.28"}, {"install_source": "release"}, "glibc 2.39, and the host has 2.28"),
        ({"systemd": False}, {}, "systemd is not running"),
        ({"platform": describe_platform("alpine-3.20")}, {}, "alpine-3.20 is not supported"),
        (
            {"disks": survey()["disks"] | {"runtimes": disk("/opt", GIB)}},
            {},
            "/opt need 5 GiB of disk, and 1 GiB is free",
        ),
        ({"disks": survey()["disks"] | {"shm": disk("/dev/shm", 64 << 20)}}, {}, "/dev/shm has 64 MiB free"),
        ({"listeners": [{"address": "0.0.0.0", "port": 8000, "ours": None}]}, {}, "listens on port 8000"),
        (
            {"existing_problems": {"vllm": "it is gone"}},
            {"install_source": "existing", "existing_path": "/v"},
            "but it is gone",
        ),
        ({}, {"install_source": "pip"}, "vllm_pip_packages must be set"),
        ({}, {"bind_address": "0.0.0.0"}, "vllm_allow_no_keys"),
        ({}, {"model": None}, "Set vllm_model"),
        ({}, {"services": {"a": {"wrokload": "rag"}}}, "Did you mean workload"),
        ({}, {"services": {"../a": {}}}, "letters, digits"),
        ({}, {"probes": [{"contains": "x"}]}, "vllm_probes.0.body is required"),
    ],
)
def test_preflight(found, variables, words):
    with pytest.raises(Refusal, match=words):
        deploy(survey(**found), **variables)


def test_plan_still_sizes_a_host_that_is_not_ready():
    result = deploy(survey(systemd=False), only_looking=True)
    assert (result["change"], result["plan"]["tier"], "systemd" in result["notes"][0]) == ("blocked", 64, True)


@pytest.mark.parametrize("facts", [host(isa="rvv"), host(isa="sve", cpu_flags=["asimd", "asimdhp", "sve"])])
def test_a_cpu_without_a_wheel_deploys_from_another_source(facts):
    with pytest.raises(Refusal, match="pip or existing"):
        deploy(facts=facts)
    assert deploy(facts=facts, install_source="existing", existing_path="/v")["change"] == "new"


@pytest.mark.parametrize(
    ("release", "python3", "expected"),
    [
        ({"ID": "rocky", "ID_LIKE": "rhel centos", "VERSION_ID": "9.5"}, "3.9", ("rhel", "3.12", True)),
        ({"ID": "ubuntu", "VERSION_ID": "22.04"}, "3.10", ("debian", "3.12", False)),
        ({"ID": "ubuntu", "VERSION_ID": "26.04"}, "3.14", ("debian", "3.14", True)),
    ],
)
def test_each_system_gets_a_python_that_vllm_supports(release, python3, expected):
    platform = describe_platform(platform_name(release), python=python3)
    assert (platform["family"], platform["python"], platform["own_python"]) == expected


def test_the_revision_is_the_hosts_then_the_fleets_then_the_hubs(tmp_path):
    def revision(*args, **options):
        return deploy(*args, **hub, **options)["plan"]["services"]["default"]["model"]["revision"]

    with serving(tmp_path) as mirror:
        hub = {"model": "lab/tiny", "download_env": {"HF_ENDPOINT": mirror.url}}
        old = publish(tmp_path, "lab/tiny")
        deployed = after(deploy(**hub))
        new = publish(tmp_path, "lab/tiny", "second")
        mirror.requests.clear()
        assert (revision(deployed), mirror.requests) == (old, [])
        assert [revision(fleet=[deployed]), revision(deployed, model_revision="main")] == [old, new]
        assert revision(cache=tmp_path) == new
        mirror.requests.clear()
        assert (revision(cache=tmp_path), mirror.requests) == (new, [])


def test_a_folder_whose_weights_were_never_copied():
    found = survey()
    found["folders"]["/srv/small"]["model"]["has_weights"] = False
    with pytest.raises(Refusal, match="The folder /srv/small has no safetensors or PyTorch weights"):
        deploy(found)
    assert deploy(found, only_looking=True)["change"] == "blocked"
    assert deploy(found, extra_args=["--load-format=tensorizer"])["change"] == "new"


@pytest.mark.parametrize(("down", "interrupts"), [((), []), (("default-0", "default-1"), ["small"])])
def test_dropping_the_only_replica_that_runs_is_an_interruption(down, interrupts):
    found = after(deploy(replicas=3))
    for name in down:
        found["instances"][name]["running"] = None
    assert deploy(found, replicas=2)["interrupts"] == interrupts
