"""An accepted plan starts, and a refusal names the cause."""

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from lab import shapes
from support.field import field_case, field_names
from support.planning import GIB, codes, host, instance, model, plan, refusal, service
from support.setups import AWQ, FP8_BLOCK, SETUPS, THREE_GROUPS, Setup, modelopt, quantised

# The code and some words of the refusal, or some fields of the service and the GiB of a rank's weights.
FIELD = {
    "awq-72b-two-ranks": {"tensor_parallel_size": 1},
    "baichuan2": ("unsupported_model", "after version 0.23.0"),
    "bert-ner": ("unsupported_model", "scores each token"),
    "encoder-memory-utilization": ("invalid_setting", "--gpu-memory-utilization is 0.9"),
    "estimate-qwen2-vl": {"weights": 15.5},
    "facts-node-cpus": ("invalid_setting", "cpus is not a known key. Write it as in {id: 0, cores: [[0, 32]"),
    "fake-numa-pi5": ("emulated_numa", "Boot without numa=fake"),
    "flag-disable-log-requests": ("invalid_setting", "--no-enable-log-requests"),
    "flag-one-dash": ("invalid_setting", "Did you mean --language-model-only?"),
    "gdn-float16": ("unsupported_dtype", "Use bfloat16"),
    "gptq-3-bit": ("unsupported_model", "no CPU kernel for INT3"),
    "gptq-act-order": ("unsupported_model", "desc_act"),
    "hf-quant-config": {"weights": 69, "kv_cache_dtype": "fp8"},
    "hub-draft-model": ("invalid_setting", "absolute path of its folder"),
    "hub-tokenizer": ("invalid_setting", "absolute path of its folder"),
    "int4-experts-without-amx": {"dtype": "bfloat16"},
    "lora-adapter-folder": ("model_invalid", "and the adapter in vllm_adapters"),
    "mistral-params-only": {"weights": 13.5},
    "mlx-quantised": ("unsupported_model", "MLX"),
    "nvfp4-mixed": ("unsupported_model", "NVFP4"),
    "openvino-folder": ("unsupported_model", "OpenVINO"),
    "override-max-position": {"max_model_len": 131072},
    "qwen3-reranker": {"api": "classify"},
    "remote-code-internlm2": ("unsupported_model", "--trust-remote-code"),
    "whisper": {"api": "transcription", "max_model_len": 448},
}


@pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)
def test_each_kind(tmp_path, setup):
    outcome = setup.plan(setup.write(tmp_path))
    if setup.refused:
        assert setup.refused in getattr(outcome, "text", "It was accepted.")
        return
    assert not isinstance(outcome, OperatorError), outcome.text
    assert {key: outcome.services["default"][key] for key in setup.planned} == setup.planned
    doubts = {warning.code for warning in outcome.warnings} & {"remote_code", "unknown_architecture", setup.warning}
    assert doubts == {setup.warning} - {""}


@pytest.mark.parametrize("name", FIELD)
def test_public_bug_reports(data, name):
    setup, folder, machine = field_case(name)
    outcome, right = setup.plan(folder, machine), FIELD[name]
    if isinstance(right, tuple):
        code = getattr(outcome, "code", None) or outcome.details["code"]
        assert (code, right[1] in outcome.text) == (right[0], True), outcome.text
        return
    planned = outcome.services["default"]
    found = planned | {"weights": pytest.approx(planned.instances[0].ranks[0].weights_bytes / GIB, 0.02)}
    assert {key: found[key] for key in right} == right


def test_no_report_is_left_out(data):
    assert field_names() == sorted(FIELD)


def test_latency_takes_replicas_where_ranks_would_cut_a_group():
    options = {"machine": host(nodes=2), "goal": "latency"}
    whole, cut = (service(served=model(quantised(AWQ, shape)), **options) for shape in (shapes.TINY, THREE_GROUPS))
    assert (whole.tensor_parallel_size, cut.tensor_parallel_size, len(cut.instances)) == (2, 1, 2)


def test_a_method_that_only_a_side_file_states_is_named_to_the_engine(tmp_path):
    setup = SETUPS["stated-elsewhere-gptq-file"]
    assert "--quantization=gptq" in setup.plan(setup.write(tmp_path)).services["default"].instances[0].args


def test_weights_that_a_side_file_calls_fp8_weigh_half(tmp_path):
    setup = Setup(shapes.EIGHT_B, files=modelopt("FP8"))
    packed = setup.plan(setup.write(tmp_path)).services["default"].instances[0]
    assert packed.ranks[0].weights_bytes < 0.6 * instance().ranks[0].weights_bytes


def test_an_override_resizes_the_cache_and_the_weights():
    whole, half = instance(), instance(extra_args=["--hf-overrides.num_hidden_layers=16"])
    assert half.kv_blocks == 2 * whole.kv_blocks
    assert half.ranks[0].weights_bytes < 0.6 * whole.ranks[0].weights_bytes


def test_each_api_server_is_counted():
    one, three = (instance(extra_args=[f"--api-server-count={count}"]).memory_bytes for count in (1, 3))
    assert three - one > GIB


@pytest.mark.parametrize(
    ("args", "share"),
    [
        (["--mm-processor-kwargs.max_pixels", 196 * 16384], 0.25),
        (['--limit-mm-per-prompt={"image": 0, "video": 0}'], 0),
        (["--no-language-model-only"], 1),
    ],
)
def test_the_largest_image_needs_memory(args, share):
    served = model(shapes.TINY, vision_config={"depth": 2, "embed_dim": 1280})
    without, whole, limited = (
        instance(served=served, extra_args=["--mm-processor-cache-gb=0", *more]).memory_bytes
        for more in (["--language-model-only"], [], args)
    )
    decoded = 8 * 25_000_000 * 4
    assert whole - without - decoded > 2 * GIB
    assert limited - without == share * (whole - without - decoded) + (decoded if share else 0)


def test_a_cache_of_the_hub_makes_a_hub_id_reachable():
    assert (
        "--tokenizer=lab/other" in instance(extra_args="--tokenizer lab/other", extra_env={"HF_HOME": "/srv/hf"}).args
    )


def test_a_refusal_hides_the_password_in_an_address():
    assert "hunter2" not in refusal(extra_args=["--tokenizer=https://me:hunter2@example.org/a"]).text


def test_arm_with_bf16_keeps_it():
    assert [service(host(isa="sve", native_bf16=has)).dtype for has in (True, False)] == ["bfloat16", "float16"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ram": "64GiB"}, "ram is not a known key"),
        ({"memory": "64GiB", "format_version": 1}, "memory is not a known key"),
        ({"numa_nodes": [{"id": 0, "cpus": "0-31"}]}, "cpus is not a known key. Write it as in {id: 0, cores: [["),
        ({"numa_nodes": [{"id": 0, "cores": [[0]], "memory": 8}]}, "Did you mean memory_bytes?"),
        ({"numa_nodes": [{"id": 0, "cores": "0-31"}]}, "a list of CPUs for each core"),
        ({"numa_nodes": [{"id": 0, "cores": [0, 1]}]}, "a list of CPUs for each core"),
        ({"numa_nodes": [{"id": 0}, {"id": 1}]}, "No node in numa_nodes has cores"),
        ({"numa_nodes": [{"id": 0, "cores": [[0], [1]]}, {"id": 1, "cores": [[1], [2]]}]}, "CPU 1 twice"),
        ({"numa_nodes": [{"id": node, "cores": [[0], [1]]} for node in range(4)]}, "Boot without numa=fake"),
        ({"numa_nodes": [{"id": node, "cores": [[node // 2]]} for node in range(4)]}, "emulated NUMA"),
    ],
)
def test_a_host_that_would_be_misread(changes, words):
    assert words in refusal(host() | changes).text


def test_a_flag_is_held_against_the_version_that_was_asked_for():
    flag = {"extra_args": ["--disable-cascade-attn"]}
    assert flag["extra_args"][0] in instance(**flag).args
    assert "not a flag of vLLM 0.35.0" in refusal(version="0.35.0", **flag).text


def test_an_architecture_is_held_against_the_version_that_was_asked_for():
    served = model(shapes.EXPERTS, architectures=["DbrxForCausalLM"])
    assert service(served=served).api == "completion"
    assert "dropped DbrxForCausalLM" in refusal(served=served, version="0.35.0").text


@pytest.mark.parametrize("version", ["0.9.2", "0.34.0", "0.32.0.post1", "1.0.0"])
def test_an_unknown_version_is_warned_of_and_gets_the_benefit_of_the_doubt(version):
    served = model(shapes.TINY, architectures=["AquilaForCausalLM"], quantization_config={"quant_method": "novel"})
    planned = plan(served=served, version=version, extra_args=["--disable-log-requests", "--runner=novel"])
    assert "unknown_version" in {warning.code for warning in planned.warnings}
    assert planned.services["default"].instances[0].args[-2:] == ["--disable-log-requests", "--runner=novel"]


def test_a_known_version_is_not_called_unknown():
    assert codes(version="0.33.0") == {"untested_version"}


FIRST_RELEASE_LACKS = ("config", "config_code", "tokenizer_code", "foreign_format", "pools_sentences", "split_widths")


@pytest.mark.parametrize(
    "config", [shapes.EIGHT_B, shapes.ENCODER, quantised(AWQ), quantised(FP8_BLOCK, shapes.EXPERTS)], ids=range(4)
)
def test_metadata_that_the_first_release_stored_gives_the_same_command(config):
    fresh = model(config)
    stored = {key: value for key, value in fresh.items() if key not in FIRST_RELEASE_LACKS and "_limit" not in key}
    if fresh["quantization"]:
        kept = ("method", "bits", "float", "activations", "fp8_kv")
        stored["quantization"] = {key: fresh["quantization"][key] for key in kept}
    assert instance(served=stored) == instance(served=fresh)
