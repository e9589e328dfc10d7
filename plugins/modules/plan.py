#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
# `make docs` writes most of the options.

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
    description: Several services, as name -> overrides of O(model) and of the options that describe one service.
    type: dict
  state: {description: A service that is V(absent) is left out., type: str, default: present}
  speculation:
    description: V(off), V(ngram), or the C(model) that M(cpuserve.llm.model_info) returns for a draft model.
    type: raw
  adapters:
    description: A map from a served name to the C(model) that M(cpuserve.llm.model_info) returns for a LoRA adapter.
    type: dict
  kv_cache_dtype: {description: The cache's precision., type: str, choices: [auto, fp8, fp8_e4m3, fp8_e5m2, u8]}
  teams:
    description: The number of labels in C(vllm_api_keys). Each has its own copy of the workload's shared prefixes.
    type: int
    default: 1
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
  # `make docs` writes from here to the closing comment. See tests/lab/declarations.py.
  engine:
    type: str
    default: vllm
    description: >-
      The program that serves the model. The page on other engines names those besides vllm, of which one reads GGUF
      files. A variable that the engine cannot honour is refused.
  workload:
    type: str
    default: chat
    description: >-
      The kind of traffic to size for. It is chat, agent, rag, code, summarization, long_context, embedding,
      reranking, transcription, or the name of one of your own.
  caching_mode:
    type: str
    description: >-
      A named set of arguments for comparing runs with and without prefix caching. It is baseline, production, or
      one of the caching_modes in the workloads file.
  goal:
    type: str
    choices: [throughput, latency]
    default: throughput
    description: >-
      Whether the planner and tune favour many requests at once (throughput), or the speed of a single one
      (latency).
  concurrency:
    type: int
    description: >-
      The number of requests that a host should serve at once. If it is set, the KV cache is sized to hold them, and
      not from the host's RAM.
  kv_cache_space:
    type: raw
    description: >-
      The size of the KV cache, such as 16GiB. This is the memory that holds running requests, summed over the
      service's replicas on the host.
  disk_cache_size:
    type: raw
    description: >-
      The disk that a service may use on each host, such as 100GiB, to keep what it has read of prompts through
      evictions and restarts. If it is unset or 0, there is no disk tier.
  disk_cache_dir:
    type: str
    default: /var/lib/cpuserve/disk-cache
    description: >-
      A folder on a local disk of the host, in which each replica gets a private one for that tier.
  latency_targets:
    type: dict
    description: >-
      The times that a request should stay within. The keys are first_token_ms, per_token_ms and request_ms, and
      each is optional. The gateway lets in no more requests at once than are predicted to meet them, and plan,
      benchmark and tune judge by them.
  demand:
    type: dict
    description: >-
      The busiest hour's traffic on the whole fleet, as requests_per_minute, or as people and the requests_per_hour
      of each. plan then says whether the fleet meets it, and how many hosts of each kind would.
  traffic_share:
    type: raw
    description: >-
      The percentage of its served names' conversations that this service takes, from 0 to 100. The services that
      have those names and no share take the rest. A change to it restarts nothing.
  cores:
    type: raw
    description: >-
      The number of physical cores for the service, including any that handle HTTP and scheduling. With shared, it
      takes turns on a small set of cores with the other services that say so.
  replicas:
    type: int
    description: >-
      The number of independent copies of vLLM on a host. By default there is one for each NUMA node.
  extra_args:
    type: raw
    description: >-
      More arguments for the engine's command. If the planner would also set one of vLLM's, the plan is made with
      your value. With another engine, such an argument is refused.
  extra_env:
    type: dict
    description: >-
      More environment variables for the engine. Their values stay private, except for well-known settings.
  max_model_len:
    type: raw
    description: >-
      The most tokens in one request, counting its prompt and its answer. The value auto means the longest that fits
      the cache. The default comes from the workload.
  block_size:
    type: int
    description: >-
      The number of tokens in one block of the KV cache. It must be a multiple of 32, and is normally 128.
  dtype:
    type: str
    description: >-
      The number format that the model computes in, which is bfloat16, float16 or float32. By default the planner
      chooses one for the CPU.
  weight_format:
    type: str
    default: auto
    description: >-
      How the model's weights are stored and multiplied, which is auto, native, float16, int8 or int4. The value
      auto takes the fastest way that changes answers by no more than rounding. The value native leaves vLLM
      untouched. The value int8 is faster still and halves the weights, but changes answers a little. The value int4
      nearly halves them again, and changes answers more.
  prefix_caching:
    type: bool
    description: >-
      Whether a request reuses the work done for an earlier prompt with the same beginning.
  enforce_eager:
    type: bool
    description: >-
      Whether to skip compiling the model. It then starts sooner, and serves more slowly.
  tensor_parallel_size:
    type: int
    description: >-
      The number of processes (ranks) that each replica's model is split over, so that it can use several NUMA
      nodes.
  tool_parser:
    type: raw
    default: auto
    description: >-
      What finds tool (function) calls in the model's text. It is auto, off, or the name of one of the engine's
      parsers. The value auto chooses by the model's chat template. Without a parser, a request with tools is
      refused.
  reasoning_parser:
    type: raw
    default: auto
    description: >-
      What moves the model's thinking out of its answer, into a field of its own. It is auto, off, or the name of
      one of the engine's parsers.
  served_names:
    type: raw
    description: >-
      The names by which clients ask for the model. The default is the Hub id, or the folder's name.
  custom_workloads:
    type: dict
    description: >-
      Your own workloads by name, in the same form as under the key workloads in a workloads file.
  host_price:
    type: float
    description: >-
      What the host costs for an hour, in any currency. plan then gives the cost of a million tokens.
  port:
    type: int
    default: 8000
    description: >-
      The port that clients connect to.
  version:
    type: str
    default: 0.32.0
    description: >-
      The version of vLLM.
  workloads_file:
    type: str
    description: >-
      A YAML file on the controller that defines your own workloads.
  tuning_file:
    type: str
    description: >-
      The file on the controller that tune writes and deploy reads. A relative path is beside the inventory.
  drain_timeout:
    type: int
    default: 300
    description: >-
      The seconds that running requests get to finish before a replica stops.
  # End of what `make docs` writes.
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
