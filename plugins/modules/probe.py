#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: probe
short_description: Prove that a vLLM service answers
version_added: 0.1.0
description:
  - Waits for the health URL, then gets a sampled completion, or an embedding. It changes nothing.
  - With O(unit), it stops waiting as soon as that unit dies, and names the cause from the journal.
options:
  url:
    description: The base URL of a replica or a gateway, without C(/v1).
    type: str
    default: http://127.0.0.1:8000
  model:
    description: The name that the model is served under.
    type: str
    required: true
  api:
    description: Which kind of request to send. A planned service has it as C(api).
    type: str
    choices: [chat, completion, embedding, classify, transcription]
    default: chat
  api_key:
    description: A key for the gateway.
    type: str
  unit:
    description: The systemd unit behind the URL. Reading its journal takes root.
    type: str
  kv_blocks:
    description: The number of KV blocks that the replica must report. Gateways do not report it.
    type: int
  block_size:
    description: The block size that the replica must report.
    type: int
  probes:
    description: More requests that must succeed.
    type: list
    elements: dict
    default: []
    suboptions:
      name: {description: What to call it in a failure., type: str}
      path: {description: Where to post it. The default suits O(api)., type: str}
      body: {description: The JSON to post. C(model) is filled in., type: dict, required: true}
      contains: {description: Text that the reply must hold., type: str}
  health_path:
    description: The path that must answer 200 first.
    type: str
    default: /health
  timeout:
    description: Seconds to wait for health.
    type: int
    default: 1800
  answer_timeout:
    description: Seconds to wait for each answer.
    type: int
    default: 1800
  ca_path:
    description: A PEM file of the authorities to trust, in place of the system's.
    type: path
  server_name:
    description: The name that the certificate must have, if not the URL's.
    type: str
  validate_certs:
    description: Whether to check the certificate.
    type: bool
    default: true
  interface:
    description: Do not set this. The collection fills it in with the engine's routes, metrics and log patterns.
    type: dict
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = r"""
- name: Check the host's gateway
  cpuserve.llm.probe:
    model: Qwen/Qwen3-0.6B
    timeout: 60
"""

RETURN = r"""
answer: {description: "The generated text, or the size of the embedding.", returned: success, type: str}
notes: {description: Signs in the journal that the replica runs slowly., returned: success, type: list, elements: str}
seconds: {description: How long it all took., returned: success, type: float}
kv_blocks: {description: The replica's block count., returned: with O(kv_blocks) or O(block_size), type: int}
block_size: {description: The replica's block size., returned: with O(kv_blocks) or O(block_size), type: int}
cause: {description: "A code, such as V(out_of_memory).", returned: failure, type: str}
journal: {description: The last lines of the unit's journal., returned: failure with O(unit), type: list, elements: str}
"""

import re
from typing import get_args

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.outcome import finish, outcome
from ..module_utils._contracts.interface import Api
from ..module_utils._service.proof import Expected, prove
from ..module_utils._system.endpoint import Endpoint


def main() -> None:
    probe = {"name": {}, "path": {}, "body": {"type": "dict", "required": True}, "contains": {}}
    module = AnsibleModule(
        {
            "url": {"type": "str", "default": "http://127.0.0.1:8000"},
            "model": {"type": "str", "required": True},
            "api": {"type": "str", "choices": list(get_args(Api)), "default": "chat"},
            "api_key": {"type": "str", "no_log": True},
            "unit": {"type": "str"},
            "kv_blocks": {"type": "int"},
            "block_size": {"type": "int"},
            "probes": {"type": "list", "elements": "dict", "default": [], "options": probe},
            "health_path": {"type": "str", "default": "/health"},
            "timeout": {"type": "int", "default": 1800},
            "answer_timeout": {"type": "int", "default": 1800},
            "ca_path": {"type": "path"},
            "server_name": {"type": "str"},
            "validate_certs": {"type": "bool", "default": True},
            "interface": {"type": "dict"},
        },
        supports_check_mode=True,
    )
    params, interface = module.params, module.params.pop("interface")
    if not interface:
        module.fail_json(msg="Call this module as cpuserve.llm.probe, so that its action plugin runs too.")
    if not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?(/\S*)?", params["url"]):
        module.fail_json(msg="url must look like http://127.0.0.1:8000.")
    if not re.fullmatch(r"[ -~]*", params["api_key"] or ""):
        module.fail_json(msg="api_key may hold only printable ASCII characters.")
    endpoint = Endpoint(*(params[key] for key in ("url", "api_key", "ca_path", "server_name", "validate_certs")))
    expected = Expected(
        model=params["model"],
        interface=interface,
        kv_blocks=params["kv_blocks"],
        block_size=params["block_size"],
        probes=params["probes"],
        health_path=params["health_path"],
        answer_timeout=params["answer_timeout"],
    )
    finish(module, outcome(lambda: prove(endpoint, expected, params["unit"], params["timeout"], lambda _text: None)))


if __name__ == "__main__":
    main()
