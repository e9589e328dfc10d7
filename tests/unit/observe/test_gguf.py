"""Reading GGUF headers, and picking a quantisation. `make test-gguf` has files from llama.cpp's own converter."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._base.paths import model_folder
from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder, Hub
from lab.mirror import serving
from lab.models import GGUF_METADATA, GGUF_TENSORS, TINY_GGUF, gguf, publish
from support.planning import LoneGguf

FIRST, *OTHERS = GGUF_TENSORS.items()
PARTS = {
    "Q8_0/m-Q8_0-00001-of-00002.gguf": gguf(GGUF_METADATA, dict([FIRST])),
    "Q8_0/m-Q8_0-00002-of-00002.gguf": gguf({"split.no": 1}, dict(OTHERS)),
}
WHOLE = ("m-Q4_K.gguf", "m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m.BF16.gguf", "m-f16.GGUF", "mmproj-m-F16.gguf")


@pytest.fixture(scope="module")
def from_the_hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    publish(folder, "lab/m", files={"model.safetensors": None, **PARTS, **dict.fromkeys(WHOLE, TINY_GGUF)})
    with serving(folder) as mirror:
        yield lambda name: describe(Hub(name, None, None, {"HF_ENDPOINT": mirror.url, "no_proxy": "*"}))


@pytest.mark.parametrize(
    ("name", "files"),
    [("Q4_K", WHOLE[:1]), ("q4_k_m", WHOLE[1:2]), ("UD-Q4_K_M", WHOLE[2:3]), ("F16", WHOLE[4:5]), ("Q8_0", PARTS)],
)
def test_one_quantisation_is_taken_with_all_its_parts(from_the_hub, name, files):
    model = from_the_hub(f"lab/m:{name}")
    assert [file["path"] for file in model["files"]] == list(files)
    assert (model["weight_bytes"], model["kv_bytes_per_token"]) == (2 * 256 * (64 + 4 * 128), 2 * 2 * 128 * 2)
    assert model_folder(model).name.startswith(f"lab--m--{name}@")


@pytest.mark.parametrize("name", ["lab/m", "lab/m:Q5_K_M"])
def test_no_quantisation_is_guessed(from_the_hub, name):
    with pytest.raises(OperatorError, match=r"lab/m:NAME, with one of BF16, Q4_K, Q4_K_M, Q8_0, UD-Q4_K_M, f16\."):
        from_the_hub(name)


def test_a_file_on_the_host_brings_its_other_parts_and_must_have_them(tmp_path):
    (tmp_path / "Q8_0").mkdir()
    for name, content in {**PARTS, "Q8_0/other.gguf": b""}.items():
        (tmp_path / name).write_bytes(content)
    first, second = (tmp_path / name for name in PARTS)
    model = describe(Folder(str(second)))
    assert ([file["path"] for file in model["files"]], model_folder(model)) == ([first.name, second.name], first.parent)
    first.unlink()
    with pytest.raises(OperatorError, match="is one of 2 parts, and 1 are there"):
        describe(Folder(str(second)))


def test_layers_are_told_apart_by_their_tensors():
    metadata = {"llama.block_count": 3, "llama.attention.head_count_kv": [2, 1, 0]}
    metadata |= {"llama.ssm.inner_size": 512, "llama.ssm.state_size": 16, "llama.ssm.conv_kernel": 4}
    model = describe(LoneGguf(gguf(GGUF_METADATA | metadata, GGUF_TENSORS | {"blk.2.ssm_in.weight": [256, 16]})))
    assert [(one["layers"], one["kv_heads"], one["head_size"]) for one in model["caches"]] == [(1, 2, 64), (1, 1, 128)]
    state = model["recurrent_state"]
    assert (state["layers"], state["conv_elements"], state["ssm_elements"]) == (1, 3 * 512, 512 * 16)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (TINY_GGUF[:-5000], "is cut short"),
        (TINY_GGUF[:100], "no little-endian GGUF header"),
        (b"GGUF\0\0\0\3" + TINY_GGUF[8:], "no little-endian GGUF header"),
        (TINY_GGUF[:8] + b"\xff" * 8 + TINY_GGUF[16:], "no little-endian GGUF header"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"", "no little-endian GGUF header"),
        (gguf(GGUF_METADATA, dict(OTHERS)), "no whole language model"),
    ],
    ids=range(7),
)
def test_a_damaged_file_is_named_as_that(content, words):
    with pytest.raises(OperatorError, match=words):
        describe(LoneGguf(content))


@given(st.integers(0, 700), st.integers(0, 255))
def test_any_damaged_byte_gives_a_model_or_a_message(place, byte):
    try:
        outcome = describe(LoneGguf(TINY_GGUF[:place] + bytes([byte]) + TINY_GGUF[place + 1 :]))["name"]
    except OperatorError as error:
        outcome = error.text
    assert "lab/file" in outcome
