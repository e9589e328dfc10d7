"""Small models in each published layout, in real vLLM with our kernels, against the same weights in float32."""

import json
import re
import subprocess

import pytest

from lab import ROOT, shapes
from lab.engine import VENV, add_tokenizer, engine_environment, random_checkpoint

LAYOUTS = ("gptq", "awq", "w4a16", "w4a16-zeros", "w8a8", "fp8", "fp8-tensors", "fp8-outputs")
LAYERS = [f"{scheme}_{kind}" for scheme in ("w4a16", "fp8", "w8a8") for kind in ("linear", "experts")]
LAYERS += ["mxfp4_experts", "experts", "attention"]
ROUNDING = 0.005
ROUTED = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128, "n_shared_experts": 1}
ROUTED |= {"n_group": 1, "topk_group": 1, "routed_scaling_factor": 2.0}
# As DeepSeek has it. With unscaled positions, vLLM itself differs from Transformers in eager mode.
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096, "rope_theta": 1e4}
DEEPSEEK = {
    "first_k_dense_replace": 1,
    "num_hidden_layers": 2,
    "rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7},
}
FAMILIES = {
    "latent": (shapes.LATENT | ROUTED | DEEPSEEK, ["fp8", "gptq"]),
    "no-gate": (shapes.MAMBA_HYBRID | ROUTED | {"hybrid_override_pattern": "ME*E", "num_hidden_layers": 4}, []),
    "limited-scores": (shapes.family("gemma2", "Gemma2ForCausalLM", head_dim=64, sliding_window=32), []),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    random_checkpoint(folder / "qwen", shapes.SMALL_QWEN3_MOE, *LAYOUTS)
    random_checkpoint(folder / "oss", shapes.SMALL_GPT_OSS, "mxfp4")
    return folder


def output_of(folder, *arguments, **env):
    env = engine_environment(folder) | {"OMP_NUM_THREADS": "1"} | env
    done = subprocess.run([VENV / "bin/python", "-P", *arguments], env=env, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    return done.stdout


def divergences(folder, names, weight_format="float16", ranks=1):
    env = {"CPUSERVE_WEIGHT_FORMAT": weight_format, "CPUSERVE_KERNELS": ",".join(LAYERS)}
    output = output_of(folder, ROOT / "tests/support/engine_answers.py", str(ranks), *names, **env)
    return dict(zip(names, map(float, re.findall(r"^divergence (.*)", output, re.M)), strict=True))


def test_each_layout_gives_the_answers_of_its_weights(folder):
    found = divergences(folder, ["qwen/plain", "oss/plain", "oss/mxfp4", *(f"qwen/{name}" for name in LAYOUTS)])
    assert max(found.values()) < ROUNDING, found


@pytest.mark.long
@pytest.mark.parametrize(("config", "layouts"), FAMILIES.values(), ids=FAMILIES)
def test_so_do_other_families(tmp_path, config, layouts):
    random_checkpoint(tmp_path, config | {"initializer_range": 0.05}, *layouts)
    found = divergences(tmp_path, ["plain", *layouts])
    assert max(found.values()) < ROUNDING, found


@pytest.mark.long
@pytest.mark.parametrize("name", ["qwen/plain", "oss/mxfp4", "qwen/awq", "qwen/gptq", "qwen/fp8", "qwen/w8a8"])
def test_so_do_two_ranks(folder, name):
    assert divergences(folder, [name], ranks=2)[name] < ROUNDING


@pytest.mark.long
def test_the_trial_measures_what_an_engine_serves_and_refuses_past_its_limit(tmp_path):
    plain = random_checkpoint(tmp_path, shapes.SMALL_QWEN3_MOE | {"vocab_size": 49152})
    add_tokenizer(plain)
    for name, passes in (("int8", True), ("int4", False)):
        output = output_of(tmp_path, "-m", "cpuserve_vllm.trial", name, "--most-kl=0.003", plain)
        report = json.loads(output.rpartition("\ntrial ")[2])
        measured = float(re.search(r"divergence of ([\d.]+),", report["text"])[1])
        assert report["passed"] == passes, report
        assert 0.5 < measured / divergences(tmp_path, ["plain"], name)["plain"] < 2
