#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: plan
short_description: Work out how vLLM should run on a host
version_added: 0.1.0
description:
  - Runs on the controller, needs no connection, and changes nothing. The same input gives the same plan.
  - The sizing options are the C(vllm) role's variables less C(vllm_). Each is obeyed, or refused with the reason.
requirements: [pydantic 2.7 or later, on the controller]
options:
  host:
    description:
      - The fact C(cpuserve_host) from M(cpuserve.llm.host_facts).
      - A hand-written host needs only C(arch), C(isa), C(physical_cores) and C(memory_bytes).
      - The catalogue completes one that gives a C(cpu_model), or a cloud's instance type there, and C(sockets).
      - C(memory_bandwidth) is the whole host's rated bytes a second, or a rate such as V(460GB/s).
      - A key that is not understood is refused.
    type: dict
    required: true
  model: {description: The C(model) that M(cpuserve.llm.model_info) returns., type: dict}
  services:
    description: Several services, as name -> overrides of O(model) and of the options from O(state) to O(extra_env).
    type: dict
  state: {description: A service that is V(absent) is left out., type: str, default: present}
  engine: {description: "V(vllm), V(sglang) or V(ovms).", type: str, default: vllm}
  served_names: {description: What clients call the model., type: list, elements: str}
  workload: {description: "A preset, or one of your own.", type: str, default: chat}
  caching_mode: {description: "V(baseline), V(production), or one from the file.", type: str}
  goal: {description: What to favour., type: str, choices: [throughput, latency], default: throughput}
  concurrency: {description: Requests to serve at once on the host., type: int}
  latency_targets:
    description: Any of C(first_token_ms), C(per_token_ms) and C(request_ms). They may lower C(max_requests).
    type: dict
  demand: {description: "C(requests_per_minute), or C(people) and C(requests_per_hour).", type: dict}
  kv_cache_space: {description: "KV cache for the whole service, such as V(16GiB).", type: raw}
  disk_cache_size: {description: "The KV cache's disk tier for the whole service, such as V(100GiB).", type: raw}
  disk_cache_dir: {description: Where that tier lies., type: str, default: /var/lib/cpuserve/disk-cache}
  max_model_len: {description: "The most tokens in a request, or V(auto).", type: raw}
  block_size: {description: Tokens in a KV block., type: int}
  dtype: {description: "V(bfloat16), V(float16) or V(float32).", type: str}
  weight_format: {description: "V(auto), V(native), V(float16) or V(int8).", type: str, default: auto}
  speculation:
    description: V(off), V(ngram), or the C(model) that M(cpuserve.llm.model_info) returns for a draft model.
    type: raw
  adapters:
    description: A map from a served name to the C(model) that M(cpuserve.llm.model_info) returns for a LoRA adapter.
    type: dict
  kv_cache_dtype: {description: The cache's precision., type: str, choices: [auto, fp8, fp8_e4m3, fp8_e5m2, u8]}
  prefix_caching: {description: Whether shared beginnings are reused., type: bool}
  enforce_eager: {description: Whether to skip compilation., type: bool}
  cores: {description: "Physical cores for the service, or V(shared).", type: raw}
  replicas: {description: Independent engines., type: int}
  tensor_parallel_size: {description: Ranks in each replica., type: int}
  tool_parser: {description: "Turns tool calling on, with this parser.", type: str}
  extra_args: {description: More arguments for the engine., type: list, elements: str}
  extra_env: {description: More environment variables., type: dict}
  workloads_file: {description: A C(test-workloads.yml) on the controller., type: path}
  tuning_file: {description: The results of the C(tune) playbook on the controller., type: path}
  custom_workloads: {description: Workloads by name., type: dict}
  reserved_memory:
    description:
      - Memory to leave to other software on the host, such as V(8GiB), beyond the room that the OS always gets.
      - Each NUMA node that has cores gives a share, by its size.
    type: raw
  reserved_cores:
    description:
      - The number of physical cores to leave to other software on the host.
      - They are the first cores of the NUMA nodes, chosen so that the nodes stay as equal as they can.
    type: int
  host_price: {description: What the host costs for an hour., type: float}
  port: {description: "The clients' port, which no engine may take.", type: int, default: 8000}
  drain_timeout: {description: Seconds that a stopping engine gives its requests., type: int, default: 300}
  version: {description: The version of vLLM that the plan is checked against., type: str, default: 0.32.0}
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = r"""
- name: Size a machine before buying it
  cpuserve.llm.plan:
    host: {arch: x86_64, isa: amx, physical_cores: 32, memory_bytes: 62GiB}
    model: "{{ info.model }}"
    workload: rag
  register: result
"""

RETURN = r"""
plan:
  description: The plan, as plain JSON without secrets.
  returned: success
  type: dict
  contains:
    format_version: {description: The version of this format., type: int}
    tier: {description: The RAM tier; null below the first., type: int}
    memory_bytes: {description: The predicted peak of all services., type: int}
    warnings: {description: "Each has C(code), C(text) and C(service).", type: list, elements: dict}
    nodes:
      description: How each NUMA node's memory is spent, with its C(reserved_bytes) and C(reserved_cores).
      type: list
      elements: dict
    services:
      description: By name; V(default) unless O(services) is given.
      type: dict
      contains:
        engine: {description: The engine that serves it., type: str}
        interface: {description: "How hosts and gateways talk to that engine. Its keys may change.", type: dict}
        dtype: {description: The dtype that it is served in., type: str}
        max_model_len: {description: The most tokens in a request., type: int}
        block_size: {description: Tokens in a KV block., type: int}
        block_waste_tokens: {description: What a typical request leaves unused in its last block., type: int}
        kv_capacity_requests: {description: Typical requests that its caches hold; null for an encoder., type: int}
        kv_exact: {description: False if the block count is not known exactly., type: bool}
        api: {description: The kind of request for M(cpuserve.llm.probe)., type: str}
        disk_cache:
          description: What the disk tier is expected to do, if there is one.
          type: dict
          contains:
            reload_ms: {description: To reload a typical prompt from an ordinary disk., type: float}
            recompute_ms: {description: To compute that prompt., type: float}
            prefixes_in_memory: {description: "The share of the shared prefixes that fits, or null.", type: float}
            prefixes_on_disk: {description: The same for the disk., type: float}
            written_bytes_per_day: {description: If the host is busy all day., type: int}
        speed:
          description: The predicted speed on this host.
          type: dict
          contains:
            basis: {description: "V(benchmark), V(calibration), V(catalogue) or V(guess).", type: str}
            uncertainty: {description: "A factor. V(1.3) means from x / 1.3 to 1.3 x.", type: float}
            origin: {description: The basis in words., type: str}
            levels:
              description:
                - Each has C(requests), C(tokens_per_second), C(first_token_ms), C(per_token_ms) and C(request_ms).
                - One request and the planned number are among them.
              type: list
              elements: dict
        reasons: {description: Setting -> C(source) and C(text)., type: dict}
        instances:
          description: One for each replica.
          type: list
          elements: dict
          contains:
            name: {description: "The service's name and a number.", type: str}
            port: {description: Its port on loopback., type: int}
            cpus: {description: The CPUs of its compute threads., type: list, elements: int}
            numa_nodes: {description: The nodes of its ranks., type: list, elements: int}
            kv_cache_bytes: {description: For each rank., type: int}
            kv_blocks: {description: For each rank., type: int}
            max_requests: {description: Requests that it serves at once., type: int}
            args: {description: What follows the model in C(vllm serve)., type: list, elements: str}
            env: {description: "Its environment, less the secret variables that C(secret_env) names.", type: dict}
demand:
  description:
    - For each served name that has a O(demand), whether this host meets it, as C(met).
    - In its C(kinds), C(needed) is the number of such hosts that would, from C(fewest) to C(most); null if none would.
  returned: success
  type: dict
refusal:
  description: Why there is no plan.
  returned: failure
  type: dict
  contains:
    code: {description: "A stable name, such as V(does_not_fit).", type: str}
    text: {description: The reason and the fix., type: str}
    suggestions:
      description: Options that, laid over the task's, would be accepted. A null unsets one. May be empty.
      type: list
      elements: dict
"""
