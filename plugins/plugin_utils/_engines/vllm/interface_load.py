"""How a host runs `vllm bench serve`, the load generator that comes with vLLM."""

from __future__ import annotations

from ....module_utils._contracts.interface import Api, LoadGenerator, SizedRequest

# Importing vLLM takes longer than a short load, so one process runs the command again for each line that it reads.
PROGRAM = """\
import json, os, sys
replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
from vllm.entrypoints.cli.main import main
for line in sys.stdin:
    sys.argv = ["vllm", "bench", "serve", *json.loads(line)]
    main()
    print(file=replies, flush=True)
"""


def load_generator(api: Api) -> LoadGenerator | None:
    if api in ("classify", "transcription"):
        return None
    embeds = api == "embedding"
    # A chat model is loaded through plain completions too, so that no chat template adds to a prompt's length.
    request: SizedRequest = {
        "path": "/v1/embeddings" if embeds else "/v1/completions",
        "body": {} if embeds else {"ignore_eos": True},
        "prompt_field": "input" if embeds else "prompt",
        "answer_length_field": None if embeds else "max_tokens",
    }
    return {
        "name": "vllm bench serve",
        "program": PROGRAM,
        "env": {
            "HF_HUB_OFFLINE": "1",
            "VLLM_NO_USAGE_STATS": "1",
            # The cores belong to the engine that is being measured.
            "OMP_NUM_THREADS": "1",
            "TOKENIZERS_PARALLELISM": "false",
        },
        "api_key_variable": "OPENAI_API_KEY",
        "arguments": [
            f"--backend={'openai-embeddings' if embeds else 'openai'}",
            f"--endpoint={request['path']}",
            "--model=$model_folder",
            "--served-model-name=$served_name",
            "--base-url=$url",
            # The address is the host's own, which its certificate does not name.
            "--insecure",
            "--seed=$seed",
            "--max-concurrency=$concurrency",
            "--num-prompts=$requests",
            # Every answer runs to its full length, even where the model would have ended it.
            *([] if embeds else ["--ignore-eos"]),
            "--disable-tqdm",
            "--save-result",
            "--save-detailed",
            "--result-filename=$report",
        ],
        "one_prefix_arguments": [
            "--dataset-name=random",
            "--random-input-len=$own_tokens",
            "--random-prefix-len=$prefix_tokens",
            "--random-output-len=$output_tokens",
        ],
        "many_prefix_arguments": [
            "--dataset-name=prefix_repetition",
            "--prefix-repetition-suffix-len=$own_tokens",
            "--prefix-repetition-num-prefixes=$prefixes",
            "--prefix-repetition-prefix-len=$prefix_tokens",
            "--prefix-repetition-output-len=$output_tokens",
        ],
        "inherited_arguments": ["--trust-remote-code", "--tokenizer=", "--tokenizer-mode="],
        "sized_request": request,
    }
