"""Runs on vLLM's own Python, and says what the engine makes of many command lines, for the price of one import.

python engine_verdicts.py QUESTIONS.json ANSWERS.json
"""

import argparse
import contextlib
import functools
import io
import json
import os
import sys
from pathlib import Path
from unittest import mock

import torch
import vllm.v1.worker.cpu.shm  # noqa: F401 (stands in for the GPU calls, as the worker has it do)
from transformers import CONFIG_MAPPING
from vllm.config import set_current_vllm_config
from vllm.distributed import destroy_model_parallel, ensure_model_parallel_initialized, init_distributed_environment
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli.serve import make_arg_parser, validate_parsed_serve_args
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
from vllm.model_executor.model_loader import get_model, get_model_loader
from vllm.model_executor.models import registry
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.transformers_utils.config import _CONFIG_REGISTRY
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.worker.workspace import init_workspace_manager

from cpuserve_vllm.layers import quantised

PARSER = make_arg_parser(FlexibleArgumentParser())
TAKES = {0: "nothing", None: "one", "?": "optional"}
TOKENS = 4
install_once = functools.cache(quantised.install)


def facts():
    flags = {
        action.option_strings[0]: {
            "names": sorted(action.option_strings),
            "takes": TAKES.get(action.nargs, "many"),
            "choices": sorted(map(str, action.choices or [])),
            "kind": {int: "int", float: "float"}.get(action.type),
        }
        for action in PARSER._actions
        if action.option_strings and not isinstance(action, argparse._HelpAction)
    }
    return {
        "flags": list(flags.values()),
        "architectures": sorted(registry.ModelRegistry.get_supported_archs()),
        "methods": QUANTIZATION_METHODS,
        "model_types": [*CONFIG_MAPPING.keys(), *_CONFIG_REGISTRY],
        "--tool-call-parser": ToolParserManager.list_registered(),
        "--reasoning-parser": ReasoningParserManager.list_registered(),
    }


def our_layers(env):
    """The quantised layers that the plan gives to our kernels. With AVX2 alone, vLLM has none for some of them."""
    return [name.split("_") for name in env.get("CPUSERVE_KERNELS", "").split(",") if "_" in name]


def verdict(model, args, env, run):
    for scheme, kind in our_layers(env) if run else ():
        install_once(scheme, kind)
    complaints = io.StringIO()
    try:
        with mock.patch.dict(os.environ, env), contextlib.redirect_stderr(complaints):
            options = PARSER.parse_args([model, *args])
            options.model = model
            validate_parsed_serve_args(options)
            config = AsyncEngineArgs.from_cli_args(options).create_engine_config()
            get_model_loader(config.load_config)
            found = config.model_config
            answer = {"runner": found.runner_type, "length": found.max_model_len, "method": found.quantization}
            return answer | (first_step(config) if run else {})
    except SystemExit:
        return {"error": complaints.getvalue().splitlines()[-1]}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"[:600]}


def first_step(config):
    """Chooses every kernel, and runs all but attention, as the engine's warm-up does."""
    config.load_config.load_format = "dummy"
    with set_current_vllm_config(config), torch.no_grad():
        if not torch.distributed.is_initialized():
            init_distributed_environment(1, 0, f"file://{sys.argv[2]}.rendezvous", 0, "gloo")
            init_workspace_manager(torch.device("cpu"))
        destroy_model_parallel()
        ensure_model_parallel_initialized(1, 1)
        model = get_model(vllm_config=config)
        if config.model_config.runner_type == "pooling":
            return {"task": config.model_config.get_pooling_task(tuple(model.pooler.get_supported_tasks()))}
        with set_forward_context(None, config, num_tokens=TOKENS):
            model(input_ids=torch.arange(TOKENS), positions=torch.arange(TOKENS))
    return {}


# The bench has no torchvision that loads beside PyTorch's CPU build. Vision models import it, but no image is read.
for part in ("", ".io", ".transforms", ".transforms.functional", ".transforms.v2", ".transforms.v2.functional"):
    sys.modules.setdefault(f"torchvision{part}", mock.MagicMock())

# vLLM inspects each architecture in a process of its own, which would import everything again.
with mock.patch.object(registry, "_run_in_subprocess", lambda inspect: inspect()):
    questions = json.loads(Path(sys.argv[1]).read_text())
    verdicts = {}
    # Our kernels cannot be taken out again, so those that use them go last.
    for name, question in sorted(questions.items(), key=lambda item: bool(our_layers(item[1]["env"]))):
        verdicts[name] = verdict(**question)
        print("Verdict:", name, verdicts[name], flush=True)  # a kernel may take the process down with it
    Path(sys.argv[2]).write_text(json.dumps({"facts": facts(), "verdicts": verdicts}))
