"""What Ansible is told to blank, and what a module still gets."""

import json

from ansible_collections.cpuserve.llm.plugins.module_utils._base.secrets import credentials_in
from support.plays import run_plays

MODULE = """
from ansible_collections.cpuserve.llm.plugins.module_utils._base.discreet_module import DiscreetModule
module = DiscreetModule({"env": {"type": "dict", "no_log": True}, "token": {"type": "str", "no_log": True}})
private = module.take_private_options()
module.exit_json(said=" ".join([*private["env"].values(), private["token"]]), options_left=list(module.params))
"""


def test_only_the_credentials_of_a_private_map_are_blanked(tmp_path):
    env = {"HF_XET": "1", "no_proxy": "cpu-1", "https_proxy": "http://me:hunter2@proxy", "UV_TOKEN": "sesame"}
    (tmp_path / "library").mkdir()
    (tmp_path / "library/echo.py").write_text(MODULE)
    # From ansible-core 2.22 the controller does the blanking, so the module cannot be run alone.
    play = {"hosts": "a", "tasks": [{"echo": {"env": env, "token": "hf_secret"}}]}
    status, output = run_plays(tmp_path, play, options=["-v"])
    assert status == 0, output
    answer = json.loads(output.partition("=>")[2].splitlines()[0])
    said = answer["said"].split()
    assert (said[:2], len(said), answer["options_left"]) == (["1", "cpu-1"], 5, [])
    assert [secret for secret in ("hunter2", "sesame", "hf_secret") if secret in output] == []


def test_a_metrics_name_is_no_credential_but_a_urls_password_is_one_at_any_depth():
    installation = {"metrics": {"first_token_seconds": "latency"}, "packages": ["https://me:hunter2@index/a.whl"]}
    (found,) = credentials_in(installation)
    assert "hunter2" in found
