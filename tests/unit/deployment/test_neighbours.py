"""The variables by which the collection fits into an operator's own hosts."""

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.spelling import misspellings
from lab.mirror import serving
from lab.models import publish
from support.deployment import after, deploy


def unit(**given):
    return deploy(**given)["stage"]["configuration"]["files"]["default-0.service"]


@pytest.mark.parametrize(
    ("overrides", "ending"),
    [
        ({"Nice": 5, "PrivateDevices": False}, "[Service]\nNice=5\nPrivateDevices=no\n"),
        ({"unit": {"After": ["data.mount", "vault.service"]}}, "[Unit]\nAfter=data.mount\nAfter=vault.service\n"),
        ({"Service": {"SystemCallFilter": None}}, "[Service]\nSystemCallFilter=\n"),
    ],
)
def test_directives_come_last_so_that_they_win_and_a_change_restarts(overrides, ending):
    assert unit(unit_overrides=overrides) == f"{unit()}\n# From vllm_unit_overrides.\n{ending}"
    assert deploy(after(deploy()), unit_overrides=overrides)["change"] == "restart"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"unit_overrides": {"Environment": "A=1"}}, "may not hold Environment: use vllm_extra_env"),
        ({"unit_overrides": {"Servise": {"Nice": 1}}}, "Did you mean Service"),
        ({"unit_overrides": {"nice": 1}}, "nice is not the name of a systemd directive"),
        ({"unit_overrides": {"Nice": "1\nUser=root"}}, "Nice must be one line"),
        ({"unit_overrides": {"Nice": "1\\"}}, "Nice must be one line"),
        ({"unit_overrides": {"ExecStartPre": ["", "/bin/true"]}}, "an empty ExecStartPre"),
        ({"unit_overrides": "Nice=5"}, "write a map"),
        ({"models_dir": "models"}, "vllm_models_dir is 'models': write an absolute path"),
        ({"models_dir": "/var/cache/cpuserve/models"}, "name a folder of its own"),
    ],
)
def test_what_would_break_the_unit_or_lose_files_is_refused(given, words):
    with pytest.raises(Refusal, match=words):
        deploy(**given)


def test_a_model_is_downloaded_to_and_served_from_the_operators_folder(tmp_path):
    commit = publish(tmp_path, "lab/tiny")
    with serving(tmp_path) as hub:
        stage = deploy(model="lab/tiny", models_dir="/home/llm models/", download_env={"HF_ENDPOINT": hub.url})["stage"]
    folder, text = f"/home/llm models/lab--tiny@{commit}", stage["configuration"]["files"]["default-0.service"]
    assert [download["folder"] for download in stage["models"]] == [folder]
    assert (f'serve "{folder}"' in text, "ProtectHome=read-only" in text) == (True, True)


def test_only_unknown_names_are_warned_of_with_the_nearest_known_one():
    names = ["vllm_model", "vllm_hosts", "vllm_gateway_ca", "nginx_port", "vllm_api_key", "VLLM_PORT", "vllm_zzz"]
    hints = {name: text.partition("no effect.")[2].strip() for name, text in misspellings(names).items()}
    assert hints == {
        "vllm_api_key": "Did you mean vllm_api_keys?",
        "VLLM_PORT": "Did you mean vllm_port?",
        "vllm_zzz": "",
    }
