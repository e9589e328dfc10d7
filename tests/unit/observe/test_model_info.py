import json

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from lab import shapes
from lab.models import TINY, safetensors, write_model
from support.data import cases
from support.planning import model
from support.setups import MISTRAL


def described(folder, **options):
    return describe(Folder(str(write_model(folder, **options))))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (TINY, 4 * 2 * 2 * 64 * 2),
        (shapes.MHA, 4 * 2 * 4 * 64 * 2),
        (shapes.MQA, 4 * 2 * 1 * 64 * 2),
        (shapes.OWN_HEAD_SIZE, 4 * 2 * 2 * 128 * 2),
        ({"model_type": "llava", "text_config": TINY, "vision_config": {"num_hidden_layers": 9}}, 2048),
        (shapes.UNEQUAL_PAGES, (4 * 4 * 64 + 2 * 1 * 128) * 2 * 2),
        (shapes.UNEQUAL_PAGES | {"num_kv_shared_layers": 3}, (2 * 4 * 64 + 128) * 2 * 2),
        (shapes.LATENT, 4 * 576 * 2),
        (shapes.LINEAR_HYBRID, 1 * 2 * 2 * 128 * 2),
        (shapes.MAMBA_HYBRID, 1 * 2 * 2 * 64 * 2),
        (shapes.ENCODER, 0),
        ({"model_type": "gpt2", "n_layer": 2, "n_head": 4, "n_embd": 256, "vocab_size": 99}, 2 * 2 * 256 * 2),
    ],
)
def test_kv_bytes_per_token(config, expected):
    assert model(config)["kv_bytes_per_token"] == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"rope_scaling": {"type": "linear", "factor": 2.0}}, 32768),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 32}}, 16384),
        ({"rope_parameters": {"full_attention": {"rope_type": "yarn", "factor": 4}}}, 16384),
        ({"seq_length": 4096}, 4096),
        ({"model_max_length": 20000}, 20000),
        ({"max_position_embeddings": None}, 2048),
        (shapes.ENCODER, 512),
    ],
)
def test_max_context(changes, expected):
    assert model(TINY | changes)["max_context"] == expected


def test_whole_numbers_may_have_a_decimal_point():
    nested = {"text_config": TINY, "vision_config": {"num_hidden_layers": 2, "hidden_size": 64}}
    assert model(json.loads(json.dumps(nested), parse_int=float)) | {"files": []} == model(nested) | {"files": []}


def test_a_window_that_is_switched_off_is_no_window():
    caches = model(TINY, model_type="qwen2", sliding_window=512, use_sliding_window=False)["caches"]
    assert [cache["kind"] for cache in caches] == ["full"]


def test_an_unknown_architecture_counts_every_layer_as_full():
    info = model(shapes.INTERLEAVED, model_type="novel", layer_types=["sliding_attention", "novel"] * 7)
    assert (info["cache_exact"], [(cache["kind"], cache["layers"]) for cache in info["caches"]]) == (
        False,
        [("full", 14)],
    )


def test_a_lone_config_gives_an_estimate_that_says_so():
    info = model(shapes.EIGHT_B)
    assert (round(info["parameters"] / 1e9, 2), info["weights_estimated"]) == (8.03, True)


def test_only_the_indexed_shards_are_counted_and_fetched(tmp_path):
    shard = safetensors({"w": ("BF16", [10, 10])})
    files = dict.fromkeys(["a.safetensors", "b.safetensors", "consolidated.safetensors", "pytorch_model.bin"], shard)
    index = json.dumps({"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}}).encode()
    extras = {"model.safetensors": None, "model.safetensors.index.json": index, "onnx/config.json": b"{}"}
    info = described(tmp_path, files=files | extras)
    assert (info["parameters"], info["weight_bytes"], info["weights_estimated"]) == (200, 400, False)
    paths = [file["path"] for file in info["files"]]
    assert paths == [
        "a.safetensors",
        "b.safetensors",
        "config.json",
        "model.safetensors.index.json",
        "tokenizer_config.json",
    ]


def test_packed_weights_count_as_the_parameters_that_they_hold(tmp_path):
    weights = safetensors({"l.qweight": ("I32", [8, 64]), "l.scales": ("F16", [1, 64]), "embed": ("F16", [10, 10])})
    config = TINY | {"quantization_config": {"quant_method": "gptq", "bits": 4}}
    info = described(tmp_path, config=config, files={"model.safetensors": weights})
    assert (info["parameters"], info["quantized_bytes"], info["float_parameters"]) == (64 * 64 + 100, 2048, 164)


def test_sentence_transformers_limit_wins(tmp_path):
    info = described(tmp_path, config=shapes.ENCODER, files={"sentence_bert_config.json": b'{"max_seq_length": 128}'})
    assert (info["task"], info["max_context"]) == ("embed", 128)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_a_config_as_windows_saves_it(tmp_path, encoding):
    text = json.dumps(TINY | {"note": "café"}, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert described(tmp_path, files={"config.json": text.encode(encoding)})["kv_bytes_per_token"] == 2048


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", b"", "not valid JSON"),
        ("config.json", b"[]", "JSON object"),
        ("config.json", b"[" * 200_000, "nested too deeply"),
        ("config.json", b" " * (5 << 20), "limit of 4 MiB"),
        ("config.json", b'{"hidden_size": 1, "hidden_size": 2}', "hidden_size is given twice"),
        ("config.json", json.dumps(TINY | {"num_hidden_layers": None}).encode(), "num_hidden_layers is missing"),
        ("config.json", json.dumps(TINY | {"num_hidden_layers": 10**9}).encode(), "at most 4096"),
        ("config.json", json.dumps(TINY | {"num_key_value_heads": -2}).encode(), "num_key_value_heads is -2"),
        ("model.safetensors", b"version https://git-lfs", "git lfs pull"),
        ("model.safetensors", b"\xff" * 64, "no valid safetensors header"),
        ("model.safetensors", safetensors({"w": ("BF16", [99])})[:-9], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named(tmp_path, name, content, words):
    with pytest.raises(OperatorError, match=words):
        described(tmp_path, files={name: content})


@cases("models")
def test_real_configs(data, name, expected):
    info = describe(Folder(str(data / "models" / name)))
    assert (info["kv_bytes_per_token"], info["max_context"]) == (
        expected["kv_bytes_per_token"],
        expected["native_max_context"],
    )
    layers = {cache["kind"]: cache["layers"] for cache in info["caches"]}
    assert layers.get("sliding", 0) == expected["sliding_layers"]
    assert layers.get("full", layers.get("latent", 0)) == expected["full_attention_layers"]
    if "recurrent_state" in expected:
        state = info["recurrent_state"]
        assert [state["layers"], state["conv_elements"], state["ssm_elements"]] == list(
            expected["recurrent_state"].values()
        )
    if expected["published_parameters"]:
        published = expected["published_parameters"]["value"]
        assert info["parameters"] == pytest.approx(
            float(published[:-1]) * {"M": 1e6, "B": 1e9}[published[-1]], rel=0.06
        )


@pytest.mark.parametrize(
    "tower",
    [
        {"num_hidden_layers": 10, "hidden_size": 100, "intermediate_size": 400},
        {"depth": 10, "embed_dim": 100, "mlp_ratio": 4, "hidden_size": 3000},
        {"layers": 10, "width": 100},
        {"encoder_layers": 10, "d_model": 100, "encoder_ffn_dim": 400},
    ],
)
def test_a_tower_by_any_names(tower):
    assert model(TINY, vision_config=tower)["parameters"] - model(TINY)["parameters"] == 10 * 12 * 100 * 100


@pytest.mark.parametrize(
    "changes",
    [{"decoder_sparse_step": 2}, {"expert_layer_period": 2}, {"mlp_only_layers": [0, 1]}, {"num_dense_layers": 2}],
)
def test_layers_without_experts_are_not_counted_with_them(changes):
    every, half = (model(shapes.EXPERTS, **more)["parameters"] - model(TINY)["parameters"] for more in ({}, changes))
    assert every == 2 * half


@pytest.mark.parametrize(
    ("changes", "processor", "patches"),
    [
        ({}, {"do_image_splitting": True, "size": {"longest_edge": 2048}}, 17 * 1024),
        ({"max_dynamic_patch": 12}, {}, 13 * 1024),
        ({"image_grid_pinpoints": [[512, 1024], [1024, 1024]]}, {}, 5 * 1024),
        ({"mm_tokens_per_image": 256}, {}, 8 * 1024),
        ({}, {"max_pixels": 1 << 24}, 65536),
    ],
)
def test_the_patches_of_the_largest_images(tmp_path, changes, processor, patches):
    config = TINY | {"vision_config": {"hidden_size": 64, "image_size": 512, "patch_size": 16}} | changes
    files = {"preprocessor_config.json": json.dumps(processor).encode()}
    assert described(tmp_path, config=config, files=files)["image_load"]["patches"] == patches


def test_a_side_file_beside_plain_weights_is_left_over(tmp_path):
    assert described(tmp_path, files={"quantize_config.json": b'{"bits": 4}'})["quantization"] is None


def test_bad_bits_are_blamed_on_the_file_that_has_them(tmp_path):
    with pytest.raises(OperatorError, match=r"quantize_config\.json, the quantisation's bits are '4'"):
        described(tmp_path, files={"quantize_config.json": b'{"bits": "4"}'})


def test_mistrals_own_format_is_fetched_with_its_tokenizer(tmp_path):
    weights = safetensors({"w": ("BF16", [10, 10])})
    files = {
        "params.json": json.dumps(MISTRAL).encode(),
        "consolidated.safetensors": weights,
        "tokenizer.model.v3": b"x",
    }
    absent = dict.fromkeys(("config.json", "model.safetensors", "tokenizer_config.json"))
    info = described(tmp_path, files=files | absent)
    assert ({file["path"] for file in info["files"]}, info["chat_template"]) == (files.keys(), True)
    assert info["kv_bytes_per_token"] == model(TINY)["kv_bytes_per_token"]


def test_free_text_in_a_config_is_not_passed_on():
    assert "{{" not in json.dumps(model(TINY, prompt="{{ lookup('env', 'HOME') }}", more={"{{ a }}": ["{{ b }}"]}))
