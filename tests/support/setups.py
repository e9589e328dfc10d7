"""Set-ups of our own for each way in which an accepted plan used to fail, with what must come of each.

The unit tests hold the planner to these outcomes, and tests/engine holds the outcomes to real vLLM.
"""

import json
from dataclasses import dataclass, field

from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from lab.shapes import ENCODER, EXPERTS, INTERLEAVED, LATENT, LINEAR_HYBRID, SLIDING, TINY, family
from support.planning import host, plan_host

FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
FP8_BLOCK = FP8 | {"weight_block_size": [128, 128]}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}
INT4 = {"num_bits": 4, "strategy": "group", "group_size": 32}
INT8 = {"num_bits": 8, "strategy": "channel"}
NVFP4 = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
BY_TOKEN = {"num_bits": 8, "strategy": "token", "dynamic": True}
BERT = family("bert", "BertModel", max_position_embeddings=512)
MISTRAL = {"dim": 256, "n_layers": 4, "head_dim": 64, "hidden_dim": 512, "n_heads": 4, "n_kv_heads": 2}
MISTRAL |= {"vocab_size": 1024, "norm_eps": 1e-5, "rope_theta": 1e6}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16384, "rope_theta": 1e6}
OWN_CODE = {"AutoConfig": "configuration_own.OwnConfig"}
# Our kernels would serve these, and this leaves them to vLLM's.
NATIVE = {"weight_format": "native"}
POOLING = [{"idx": 1, "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]


@dataclass(frozen=True)
class Setup:
    config: dict | None = field(default_factory=TINY.copy)
    args: str | list = ""
    files: dict = field(default_factory=dict)
    isa: str = "amx"
    options: dict = field(default_factory=dict)
    # Either some words of the refusal, or some fields of the planned service.
    refused: str = ""
    planned: dict = field(default_factory=dict)
    warning: str = ""
    # How far real vLLM must get to agree: "config" or "step". None where only real weights, a request or another
    # CPU would show it.
    seen_at: str | None = "config"

    @property
    def words(self):
        return self.args.split() if isinstance(self.args, str) else self.args

    def write(self, folder):
        for name, content in ({"config.json": self.config} | self.files).items():
            if content is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(json.dumps(content))
        return folder

    def plan(self, folder, machine=None):
        """The plan, or the error that says why there is none."""
        options = {"host": machine or host(isa=self.isa), "extra_args": self.words, **self.options}
        try:
            return plan_host({"model": describe(Folder(str(folder))), **options})
        except OperatorError as error:
            return error


def quantised(section, config=TINY):
    return config | {"quantization_config": section}


def compressed(*groups, layout="pack-quantized"):
    """Each group is its weights' settings and its activations'."""
    targets = (["Linear"], ["re:.*down_proj"])
    listed = {
        f"group_{index}": {"targets": targets[index], "weights": weights, "input_activations": activations}
        for index, (weights, activations) in enumerate(groups)
    }
    ignored = ["lm_head", "re:.*gate$"]
    return {"quant_method": "compressed-tensors", "format": layout, "ignore": ignored, "config_groups": listed}


def modelopt(algorithm):
    settings = {"quant_algo": algorithm, "kv_cache_quant_algo": None, "group_size": 16, "exclude_modules": ["lm_head"]}
    return {"hf_quant_config.json": {"producer": {"name": "modelopt"}, "quantization": settings}}


def overrides(**values):
    return ["--hf-overrides", json.dumps(values)]


def foreign(name, *paths):
    return Setup(files=dict.fromkeys(paths, ""), refused=f"in {name} format", seen_at=None)


W4A16, W8A8 = compressed((INT4, None)), compressed((INT8, BY_TOKEN), layout="int-quantized")
LONG = {"max_model_len": 65536}
# One group of 128 for each of three ranks' share of the network, which two or four cannot split.
THREE_GROUPS = TINY | {"intermediate_size": 384}

FLAGS = {
    "removed": Setup(args="--disable-log-requests", refused="--no-enable-log-requests"),
    "removed-task": Setup(args="--task embed", refused="--runner=pooling"),
    "removed-and-ambiguous": Setup(args="--device cpu", refused="Remove it"),
    "of-a-later-version": Setup(args="--reasoning-effort-map {}", refused="vllm_version to"),
    "misspelt": Setup(args="--trust-remot-code", refused="Did you mean --trust-remote-code"),
    "one-dash": Setup(args="-enable-log-requests", refused="Did you mean --enable-log-requests"),
    "ambiguous": Setup(args="--enable-log", refused="--enable-log-deltas or"),
    "no-negative-form": Setup(args="--no-disable-log-stats", refused="Leave --disable-log-stats out"),
    "switch-with-value": Setup(args="--trust-remote-code true", refused="takes no value"),
    "value-missing": Setup(args="--seed", refused="takes one value"),
    "values-missing": Setup(args="--allowed-media-domains", refused="one value or more"),
    "bad-choice": Setup(args="--runner poling", refused="Did you mean pooling"),
    "bad-number": Setup(args="--max-logprobs many", refused="takes a whole number"),
    "bad-json": Setup(args="--limit-mm-per-prompt image=2", refused="takes JSON"),
    "removed-key": Setup(args="--compilation-config.level=3", refused="the key level"),
    "removed-key-in-json": Setup(args=["-cc", '{"use_inductor": true}'], refused="the key use_inductor"),
    "removed-loader": Setup(args="--load-format gguf", refused="'gguf', which vLLM 0.32.0 does not have"),
    "plugin-loader": Setup(args="--load-format own", warning="unknown_loader", seen_at=None),
    "unknown-parser": Setup(options={"tool_parser": "hermez"}, refused="Did you mean hermes", seen_at=None),
    "lone-tool-choice": Setup(args="--enable-auto-tool-choice", refused="vllm_tool_parser"),
    "gpu-only": Setup(args="--enable-sleep-mode", refused="only on a GPU"),
    "ray": Setup(args="--distributed-executor-backend ray", refused="cannot use Ray"),
    "several-hosts": Setup(args="--nnodes 2", refused="stays on one host"),
    "draft-length": Setup(args="--speculative-config.method=ngram", refused="num_speculative_tokens"),
    "abbreviated": Setup(args="--trust-remote --no-enable-log-req"),
    "short": Setup(args="-O2 -cc.cache_dir=/srv/cache -asc 1"),
    "many-values": Setup(args="--allowed-media-domains a.example b.example --max-log-len None"),
    "reasoning": Setup(args="--reasoning-parser qwen3", seen_at=None),
    "tools": Setup(options={"tool_parser": "hermes"}),
    "no-metrics": Setup(args="--disable-log-stats", planned={"kv_exact": False}, warning="no_metrics"),
}
QUANTISED = {
    "gptq": Setup(quantised(GPTQ), isa="avx512", seen_at="step"),
    "gptq-by-channel-in-order": Setup(quantised(GPTQ | {"group_size": -1, "desc_act": True}), seen_at="step"),
    "gptq-in-order": Setup(quantised(GPTQ | {"desc_act": True}), refused="activation order (desc_act)"),
    "gptq-partly-in-order": Setup(quantised(GPTQ | {"dynamic": {"+:.*mlp": {"desc_act": True}}}), refused="desc_act"),
    "gptq-asymmetric": Setup(quantised(GPTQ | {"sym": False}), refused="asymmetric"),
    "gptq-2-bit": Setup(quantised(GPTQ | {"bits": 2}), refused="no CPU kernel for INT2"),
    "gptq-8-bit": Setup(quantised(GPTQ | {"bits": 8}), refused="no CPU kernel for INT8 W8A16", seen_at="step"),
    "gptq-small-groups": Setup(quantised(GPTQ | {"group_size": 16}), refused="groups have 16", seen_at="step"),
    "gptq-for-marlin": Setup(quantised(GPTQ | {"checkpoint_format": "marlin"}), refused="marlin", seen_at=None),
    "gptq-other-name": Setup(quantised(GPTQ), "-q gptq_marlin", planned={"kv_exact": True}),
    "awq": Setup(quantised(AWQ), isa="avx512", seen_at="step"),
    "awq-8-bit": Setup(quantised(AWQ | {"bits": 8}), refused="no CPU kernel for INT8 W8A16"),
    "awq-gemv": Setup(quantised(AWQ | {"version": "GEMV"}), refused="GPU kernel gemv", seen_at=None),
    "awq-other-name": Setup(quantised(AWQ), "-q awq_marlin", refused="is quantised with awq"),
    "w4a16": Setup(quantised(W4A16), seen_at="step"),
    "w8a8": Setup(quantised(W8A8), isa="avx2", seen_at="step"),
    "w8a16": Setup(quantised(compressed((INT8, None))), refused="INT8 W8A16", seen_at="step"),
    "w4a16-in-order": Setup(quantised(compressed((INT4 | {"actorder": "group"}, None))), refused="(actorder)"),
    "second-group": Setup(quantised(compressed((INT4, None), (NVFP4, None))), refused="NVFP4", seen_at="step"),
    "fp8-weights-alone": Setup(
        quantised(compressed((INT8 | {"type": "float"}, None), layout="float-quantized")),
        options=NATIVE,
        refused="FP8 W8A16",
        seen_at="step",
    ),
    "fp8-block": Setup(quantised(FP8_BLOCK), isa="avx512", options=NATIVE, refused="needs AMX", seen_at="step"),
    "int4-experts": Setup(
        quantised(GPTQ, EXPERTS), isa="avx512", options=NATIVE, refused="experts needs AMX", seen_at="step"
    ),
    "int4-experts-on-amx": Setup(quantised(GPTQ, EXPERTS)),
    "int8-experts": Setup(
        quantised(W8A8, EXPERTS), isa="avx2", options=NATIVE, refused="INT8 W8A8 experts", seen_at="step"
    ),
    "plain-experts": Setup(
        quantised(W8A8 | {"ignore": ["lm_head", "re:.*gate$", "re:.*experts.*"]}, EXPERTS), isa="avx2", seen_at="step"
    ),
    "fp8-experts": Setup(
        quantised(FP8, EXPERTS), options=NATIVE, refused="no CPU kernel for FP8 experts", seen_at="step"
    ),
    "exllama": Setup(quantised({"quant_method": "exl2", "bits": 4.65}), refused="does not load exl2"),
    "unknown-method": Setup(quantised({"quant_method": "quanto"}), refused="does not load quanto"),
    "deprecated-method": Setup(quantised({"quant_method": "fbgemm_fp8"}), refused="deprecated"),
    "flag-without-checkpoint": Setup(args="-q awq", refused="is not quantised"),
    "flag-while-loading": Setup(args="-q fp8", refused="as they load", seen_at="step"),
    "flag-unknown": Setup(args="-q bitsandbytes", refused="no such method"),
}
STATED_ELSEWHERE = {
    "modelopt-fp8": Setup(files=modelopt("FP8")),
    "modelopt-fp8-without-amx": Setup(files=modelopt("FP8"), isa="avx2", refused="needs AMX", seen_at=None),
    "modelopt-nvfp4": Setup(files=modelopt("NVFP4"), refused="NVFP4", seen_at="step"),
    "modelopt-awq": Setup(files=modelopt("W4A16_AWQ"), refused="W4A16_AWQ"),
    "gptq-file": Setup(
        files={"quantize_config.json": {"bits": 4, "group_size": 128, "sym": True, "desc_act": False}}, seen_at="step"
    ),
    "gptq-file-in-order": Setup(
        files={"quantize_config.json": GPTQ | {"desc_act": True}}, refused="desc_act", seen_at=None
    ),
    "awq-file": Setup(
        files={"quant_config.json": {"w_bit": 4, "q_group_size": 128, "zero_point": True}},
        isa="avx2",
        options=NATIVE,
        refused="INT4 weights needs",
        seen_at=None,
    ),
    "old-section": Setup(
        TINY | {"compression_config": W4A16}, isa="neon", options=NATIVE, refused="INT4", seen_at=None
    ),
    "text-config": Setup(
        {"model_type": "llava", "text_config": quantised(GPTQ | {"bits": 3})}, refused="INT3", seen_at=None
    ),
    "override": Setup(args=overrides(quantization_config=GPTQ | {"sym": False}), refused="asymmetric"),
    "mlx": Setup(TINY | {"quantization": {"group_size": 64, "bits": 4}}, refused="MLX", seen_at=None),
}
SPLITS = {
    "whole-groups": Setup(quantised(AWQ), options={"tensor_parallel_size": 2}),
    "cut-group": Setup(
        quantised(AWQ, THREE_GROUPS), options={"tensor_parallel_size": 2}, refused="groups of 128", seen_at=None
    ),
    "cut-attention": Setup(quantised(GPTQ), options={"tensor_parallel_size": 4}, refused="into 1, 2.", seen_at=None),
    "cut-fp8-block": Setup(
        quantised(FP8_BLOCK, THREE_GROUPS), options={"tensor_parallel_size": 2}, refused="into 1.", seen_at=None
    ),
    "cut-expert": Setup(
        quantised(GPTQ, EXPERTS | {"intermediate_size": 384}),
        options={"tensor_parallel_size": 2},
        refused="into 1.",
        seen_at=None,
    ),
    "no-groups": Setup(quantised(W8A8, THREE_GROUPS), options={"tensor_parallel_size": 2}),
}
ARCHITECTURES = {
    "dropped": Setup(family("mpt", "MptForCausalLM"), refused="after version 0.28.0"),
    "dropped-by-override": Setup(args=overrides(architectures=["AquilaForCausalLM"]), refused="dropped Aquila"),
    "dropped-hybrid": Setup(family("bamba", "BambaForCausalLM", mamba_d_state=16), refused="Bamba", seen_at=None),
    "left-to-transformers": Setup(family("persimmon", "PersimmonForCausalLM"), warning="dropped_architecture"),
    "never-listed": Setup(family("helium", "HeliumForCausalLM"), warning="unknown_architecture"),
    "beyond-transformers": Setup(family("mpnet", "MPNetModel"), refused="has no code for MPNetModel"),
}
REMOTE_CODE = {
    "needed": Setup(family("internlm2", "InternLM2ForCausalLM", auto_map=OWN_CODE), refused="--trust-remote-code"),
    "needed-by-a-stranger": Setup(family("own", "OwnForCausalLM", auto_map=OWN_CODE), refused="--trust-remote-code"),
    "given": Setup(family("internlm2", "InternLM2ForCausalLM", auto_map=OWN_CODE), "--trust-remote-code", seen_at=None),
    "no-longer-needed": Setup(family("phi3", "Phi3ForCausalLM", auto_map=OWN_CODE)),
    "tokenizer": Setup(
        files={"tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["own.Own", None]}}}, warning="remote_code"
    ),
    "in-another-repository": Setup(
        family("new", "GteNewModel", auto_map={"AutoConfig": "lab/code--configuration.NewConfig"}),
        "--trust-remote-code",
        refused="repository lab/code",
    ),
}
EMBEDS, CLASSIFIES = {"api": "embedding"}, {"api": "classify"}
APIS = {
    "token-classifier": Setup(family("bert", "BertForTokenClassification"), refused="scores each", seen_at="step"),
    "adapted-token-classifier": Setup(family("qwen3", "Qwen3ForTokenClassification"), refused="token", seen_at="step"),
    "masked-words": Setup(family("bert", "BertForMaskedLM"), refused="each token", seen_at="step"),
    "reward": Setup(family("qwen2", "Qwen2ForRewardModel"), refused="each token", seen_at="step"),
    "late-interaction": Setup(family("bert", "HF_ColBERT", dim=32), refused="vector for each token", seen_at="step"),
    "cross-encoder": Setup(family("bert", "BertForSequenceClassification"), planned=CLASSIFIES, seen_at="step"),
    "bare-decoder": Setup(family("qwen3", "Qwen3Model"), planned=EMBEDS, seen_at="step"),
    "bare-listed-decoder": Setup(family("qwen2", "Qwen2Model"), planned=EMBEDS, seen_at="step"),
    "bidirectional-decoder": Setup(TINY | {"is_causal": False}, planned=EMBEDS, seen_at="step"),
    "sentence-pooling": Setup(
        files={"modules.json": POOLING, "1_Pooling/config.json": {"pooling_mode_lasttoken": True}},
        planned=EMBEDS,
        seen_at="step",
    ),
    "packaged-without-pooling": Setup(files={"modules.json": []}, planned={"api": "completion"}),
    "runner": Setup(args="--runner pooling", planned=EMBEDS, seen_at="step"),
    "convert-embed": Setup(args="--convert embed", planned=EMBEDS, seen_at="step"),
    "convert-classify": Setup(args="--convert classify", planned=CLASSIFIES, seen_at="step"),
    "convert-is-ignored": Setup(BERT, "--convert classify", planned=EMBEDS, seen_at="step"),
    "override": Setup(
        args=overrides(architectures=["LlamaForSequenceClassification"]), planned=CLASSIFIES, seen_at="step"
    ),
    "dotted-override": Setup(args="--hf-overrides.architectures+ LlamaModel", planned=EMBEDS, seen_at="step"),
    "made-to-generate": Setup(family("llama", "LlamaModel"), "--runner generate", planned={"api": "completion"}),
    "cannot-generate": Setup(BERT, "--runner generate", refused="cannot generate"),
    "no-pooler": Setup(args="--runner pooling --convert none", refused="--convert=none"),
    "pooler-task": Setup(BERT, "--pooler-config.task=token_embed", refused="token_embed", seen_at="step"),
}
LENGTHS = {
    "too-long": Setup(args="--max-model-len 65536", refused="VLLM_ALLOW_LONG_MAX_MODEL_LEN=1"),
    "override": Setup(args=overrides(max_position_embeddings=65536, rope_parameters=YARN), options=LONG, planned=LONG),
    "dotted": Setup(args="--hf-overrides.max_position_embeddings 64K", options=LONG, planned=LONG),
    "factor": Setup(args=overrides(rope_scaling={"rope_type": "linear", "factor": 4.0}), options=LONG, planned=LONG),
    "yarn-alone": Setup(args=[*overrides(rope_parameters=YARN), "--max-model-len=65536"], refused="at most 16384"),
    "shorter": Setup(args=overrides(max_position_embeddings=1024), planned={"max_model_len": 1024}),
    "nested": Setup(
        {"model_type": "llava", "architectures": ["LlavaForConditionalGeneration"], "text_config": TINY},
        overrides(text_config={"max_position_embeddings": 65536}),
        options=LONG,
        planned=LONG,
    ),
    "window": Setup(SLIDING, "--disable-sliding-window", planned={"max_model_len": 512}),
}
OFFLINE = {
    "tokenizer": Setup(args="--tokenizer lab/other", refused="--tokenizer names lab/other", seen_at=None),
    "config": Setup(args="--hf-config-path lab/other", refused="runs offline"),
    "generation": Setup(args="--generation-config lab/other", refused="runs offline", seen_at=None),
    "adapter": Setup(args="--enable-lora --lora-modules a=/srv/a b=lab/b", refused="names lab/b", seen_at=None),
    "adapter-in-json": Setup(
        args=["--enable-lora", "--lora-modules", '{"name": "a", "path": "lab/a"}'], refused="lab/a", seen_at=None
    ),
    "draft": Setup(args=["-sc", '{"model": "lab/draft", "num_speculative_tokens": 2}'], refused="lab/draft"),
    "dotted-draft": Setup(args="--speculative-config.model lab/draft --spec-tokens 2", refused="lab/draft"),
    "short-draft": Setup(args="--spec-model lab/draft --spec-tokens 2", refused="--spec-model names"),
    "template": Setup(args="--chat-template examples/tools.jinja", refused="absolute path of its file"),
    "folders": Setup(args="--enable-lora --lora-modules a=/srv/a --generation-config vllm"),
    "no-draft": Setup(args="--spec-method ngram --spec-tokens 2", warning="unmodelled_argument"),
    "hidden": Setup(args="--enable-lora --lora-modules a=/home/a", warning="hidden_path"),
}
DTYPES = {
    "linear-attention": Setup(LINEAR_HYBRID, "--dtype half", refused="Use bfloat16", seen_at=None),
    "linear-attention-32": Setup(LINEAR_HYBRID, "--dtype float32", refused="bfloat16 alone", seen_at=None),
    "latent-on-amx": Setup(LATENT, "--dtype half", refused="AMX kernel", seen_at=None),
    "overflow": Setup(INTERLEAVED, "--dtype half", refused="overflow"),
    "gptq": Setup(quantised(GPTQ), "--dtype float32", refused="crashes in float32"),
    "w4a16": Setup(quantised(W4A16), "--dtype float32", refused="crashes in float32", seen_at="step"),
    "w8a8-on-amx": Setup(quantised(W8A8), "--dtype float32", refused="crashes in float32", seen_at=None),
    "w8a8": Setup(quantised(W8A8), "--dtype float32", isa="avx512", planned={"dtype": "float32"}, seen_at="step"),
    "arm": Setup(quantised(W8A8), isa="neon", planned={"dtype": "float16"}),
    "arm-small": Setup(isa="neon", planned={"dtype": "float32"}),
    "arm-overflow": Setup(INTERLEAVED, isa="neon", options={"goal": "latency"}, planned={"dtype": "float32"}),
    "arm-overflow-told": Setup(INTERLEAVED, "--dtype half", isa="neon", refused="Use float32"),
    "arm-told": Setup(args="--dtype bfloat16", isa="neon", warning="arm_without_bf16"),
}
MEMORY = {
    "encoder-share": Setup(ENCODER, "--gpu-memory-utilization 0.95", refused="starts only if", seen_at=None),
    "its-other-name": Setup(ENCODER, "--device-memory-utilization 0.95", refused="starts only if", seen_at=None),
    "small-share": Setup(BERT, "--gpu-memory-utilization 0.3"),
    "share-beside-a-cache": Setup(args="--gpu-memory-utilization 0.95", warning="ignored_argument"),
    "share-over-one": Setup(args="--gpu-memory-utilization 90", refused="up to 1"),
    "more-workers": Setup(args="--data-parallel-size-local 2", refused="vllm_replicas"),
    "reshaped": Setup(args=overrides(num_hidden_layers=2), planned={"kv_exact": False}),
}
FORMATS = {
    "openvino": foreign("OpenVINO", "openvino_model.xml", "openvino_model.bin"),
    "onnx": foreign("ONNX", "onnx/model.onnx"),
    "core-ml": foreign("Core ML", "model.mlpackage/Manifest.json"),
    "tensorflow": foreign("TensorFlow", "tf_model.h5"),
    "flax": foreign("Flax", "flax_model.msgpack"),
    "ctranslate2": foreign("CTranslate2", "model.bin", "vocabulary.json"),
    "beside-pytorch": Setup(files={"pytorch_model.bin": "", "tf_model.h5": "", "onnx/model.onnx": ""}),
}
SEQUENCE_TO_SEQUENCE = {"d_model": 256, "vocab_size": 1024}
ADAPTER = {"peft_type": "LORA", "base_model_name_or_path": "lab/base"}
OTHER_CONFIGS = {
    name: Setup(config, files=files, refused=words, seen_at=None)
    for name, (config, files, words) in {
        "adapter": (None, {"adapter_config.json": ADAPTER}, "base model, lab/base, as vllm_model"),
        "adapter-with-config": (TINY, {"adapter_config.json": ADAPTER}, "is a LoRA adapter"),
        "other-adapter": (None, {"adapter_config.json": ADAPTER | {"peft_type": "IA3"}}, "Merge it"),
        "diffusers": (None, {"model_index.json": {}, "unet/config.json": {}}, "diffusers"),
        "meta": (None, {"params.json": MISTRAL, "consolidated.00.pth": ""}, "Meta's original"),
        "one-level-down": (None, {"final/config.json": TINY}, "Its folder final has one"),
        "t5": (SEQUENCE_TO_SEQUENCE | {"model_type": "t5", "num_layers": 2, "num_heads": 4}, {}, "encoder-decoder"),
        "speech": (SEQUENCE_TO_SEQUENCE | {"encoder_layers": 2, "decoder_layers": 2}, {}, "encoder-decoder"),
        "two-halves": ({"encoder": BERT, "decoder": TINY}, {}, "encoder-decoder"),
    }.items()
} | {"mistral": Setup(None, "--config-format mistral", {"params.json": MISTRAL}, planned={"kv_exact": True})}

KINDS = {
    "flag": FLAGS,
    "quantised": QUANTISED,
    "stated-elsewhere": STATED_ELSEWHERE,
    "split": SPLITS,
    "architecture": ARCHITECTURES,
    "remote-code": REMOTE_CODE,
    "api": APIS,
    "length": LENGTHS,
    "offline": OFFLINE,
    "dtype": DTYPES,
    "memory": MEMORY,
    "format": FORMATS,
    "config": OTHER_CONFIGS,
}
SETUPS = {f"{kind}-{name}": setup for kind, setups in KINDS.items() for name, setup in setups.items()}
