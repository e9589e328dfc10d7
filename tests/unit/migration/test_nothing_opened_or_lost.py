"""migrate never widens access, and accounts for every option of its input."""

import json
import re
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from ansible_collections.cpuserve.llm.plugins.plugin_utils._migration.document import document, migrate
from ansible_collections.cpuserve.llm.plugins.plugin_utils._migration.sources import server_in_file, server_in_text
from lab import DATA
from support.data import needs

OPTIONS = {
    "--host": ["127.0.0.1", "0.0.0.0", "10.1.2.3", "::", "$ADDRESS"],
    "--port": ["8100", "${PORT}"],
    "--api-key": ["k#1", "$KEY"],
    "--served-model-name": ["team#a", "it's", "two words"],
    "--max-model-len": ["4096", "$LENGTH"],
    "--seed": ["3"],
    "--ssl-certfile": ["/etc/tls/a.pem"],
    "--allowed-media-domains": ["example.org"],
    "--no-such-flag": ["a;b"],
    "--enforce-eager": [None],
    "$MORE": [None],
}
WRAPPERS = {
    "script": "#!/bin/bash\nexec vllm serve lab/m {}\n",
    "array": 'words=({})\nvllm serve lab/m "${{words[@]}}"\n',
    "unit": "[Service]\nEnvironmentFile=/etc/llm\nExecStart=/bin/vllm serve lab/m {}\n",
    "unpublished": "docker run vllm lab/m {}",
    "published": "docker run --env-file llm.env -p 8100:8100 vllm lab/m {}",
}
# What each one's file or refusal says, and what it must not.
REPORTED = {
    "branch-developer-mode": ("VLLM_SERVER_DEV_MODE .* under a condition", "vllm_extra_env"),
    "half-quadlet": ("Quadlet file, which is not read", "vllm_model"),
    "kept-container-path": ("/srv/weights/small", '"/weights/small'),
    "lost-array": (r"helpdesk\n[^#]*vllm_bind_address: 127.0.0.1\nvllm_port: 9100", "vllm_port: 8000"),
    "open-address-in-variable": ("LISTEN_ON", "vllm_port:"),
    "open-key-in-env-file": ("EnvironmentFile= .* vllm_api_keys", "vllm_bind_address:"),
    "refused-model-in-array": ("vllm_model: Qwen/Qwen3-8B", "set elsewhere"),
    "refused-quadlet": ("Quadlet file, which is not read", "vllm_model"),
    "relative-folder-unit": ("may be a folder.*[ #\n]+/opt/llm/models/Qwen3-8B", "vllm_extra_args"),
    "trailing-variable": (r"\$MORE_FLAGS(.|\n)*vllm_bind_address: 127.0.0.1", "vllm_extra_args"),
}


@st.composite
def option_lists(draw):
    names = draw(st.lists(st.sampled_from(list(OPTIONS)), unique=True))
    return {name: draw(st.sampled_from(OPTIONS[name])) for name in names}


def written(options, separator):
    def quoted(value):
        return value if re.fullmatch(r"[\w$#{}:./]+", value) else shlex.quote(value)

    return separator.join(f"{name} {quoted(value)}" if value else name for name, value in options.items())


@settings(max_examples=400, derandomize=True, deadline=None)
@given(option_lists(), st.sampled_from(list(WRAPPERS.values())), st.sampled_from([" ", "\t ", " \\\n  "]))
def test_no_access_is_widened_and_no_option_is_lost(options, wrapper, separator):
    migration = migrate(server_in_text(wrapper.format(written(options, separator))))
    variables = migration.variables
    assert variables.get("bind_address", "127.0.0.1") == "127.0.0.1"
    assert [name for name in variables if name.startswith("allow_")] == []
    assert ("api_keys" in variables) == ("--api-key" in options)
    assert set(options) <= {line.option for line in migration.lines}
    if name := options.get("--served-model-name"):
        assert variables["served_names"] == [name]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["a", "#", " ", "'b c'", '"d#"', "\\ ", "\\#", "$V", '"$V"', "${W:-e}", "="])))
def test_the_words_are_those_that_bash_passes(parts):
    script = f"V='x y'\nvllm serve lab/m {''.join(parts)} last\n".replace("$Va", "${V}a")
    program = 'vllm() { shift; printf "%s\\n" "$@"; }\n'
    passed = subprocess.run(["bash", "-c", program + script], capture_output=True, text=True, check=True).stdout
    assert server_in_text(script).launch.words == passed.splitlines()


@needs("reports")
@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_case(name):
    folder, (said, unsaid) = DATA / "reports" / name, REPORTED[name]
    try:
        found = server_in_file(folder / json.loads((folder / "case.json").read_text())["file"], None)
        text = document(found, migrate(found))
    except Refusal as refusal:
        text = refusal.text
    assert re.search(said, text), text
    assert [words for words in (unsaid, "0.0.0.0", "vllm_allow_no_keys") if words in text] == []
