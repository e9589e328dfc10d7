#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: model_info
short_description: Read a model's shape and size without downloading its weights
version_added: 0.1.0
description:
  - Reads C(config.json) and the headers of the safetensors files, from a folder or a Hugging Face Hub.
  - It also reads Mistral's C(params.json), and the files in which quantisation tools state their settings.
  - A configuration file may be up to 4 MiB long.
options:
  model:
    description: A Hub id, or a folder's path. A folder with only a C(config.json) is enough.
    type: str
    required: true
  revision:
    description: A branch, tag or commit of a Hub model. The default is the head of C(main).
    type: str
  adapter:
    description:
      - Whether it is a LoRA adapter.
      - The C(model) that is returned then has other keys, and is for the C(adapters) of M(cpuserve.llm.plan).
    type: bool
    default: false
  token:
    description: A Hub token, for gated and private models. The default is E(HF_TOKEN).
    type: str
  download_env:
    description:
      - Values for E(HF_ENDPOINT), E(https_proxy), E(no_proxy) and E(SSL_CERT_FILE), over the environment's.
      - Unlike a task's C(environment), they never reach a command line.
    type: dict
    default: {}
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = r"""
- name: Read a model from the Hub
  cpuserve.llm.model_info:
    model: Qwen/Qwen3-0.6B
  delegate_to: localhost
  register: info
"""

RETURN = r"""
model:
  description: The model as M(cpuserve.llm.plan) takes it.
  returned: success
  type: dict
  contains:
    kv_bytes_per_token: {description: "At 16 bits, over every attention layer, on one rank.", type: int}
    max_context: {description: The most tokens that it reads., type: int}
    parameters: {description: How many parameters it has., type: int}
    weight_bytes: {description: The size of its weights as stored., type: int}
    weights_estimated: {description: True if there were no safetensors headers to read., type: bool}
    revision: {description: The Hub commit; null for a folder., type: str}
    task: {description: What it does., type: str, choices: [generate, embed, classify]}
    cache_exact: {description: False if its KV size is an upper bound., type: bool}
    architecture: {description: The class that C(config.json) names., type: str}
    quantization: {description: "Null, or the C(method) and each of the C(schemes) in the weights.", type: dict}
    foreign_format: {description: "Such as V(ONNX), if it has only weights that vLLM cannot load.", type: str}
    files: {description: "The files that vLLM needs, with C(path) and C(size).", type: list, elements: dict}
"""

import os

from ..module_utils._base.discreet_module import DiscreetModule
from ..module_utils._base.downloads import environment
from ..module_utils._base.outcome import finish, outcome
from ..module_utils._model.adapter import CONFIG as ADAPTER_CONFIG
from ..module_utils._model.adapter import describe_adapter
from ..module_utils._model.describe import describe
from ..module_utils._model.sources import open_source


def main() -> None:
    module = DiscreetModule(
        {
            "model": {"type": "str", "required": True},
            "revision": {"type": "str"},
            "adapter": {"type": "bool", "default": False},
            "token": {"type": "str", "no_log": True},
            "download_env": {"type": "dict", "default": {}, "no_log": True},
        },
        supports_check_mode=True,
    )
    private = module.take_private_options()
    model, revision, token = module.params["model"], module.params["revision"], private["token"]
    env = environment(private["download_env"])
    read, config = (describe_adapter, ADAPTER_CONFIG) if module.params["adapter"] else (describe, "config.json")
    if os.path.isfile(os.path.join(model, config)):
        model = os.path.abspath(model)
    finish(module, outcome(lambda: {"model": read(open_source(model, revision, token, env))}))


if __name__ == "__main__":
    main()
