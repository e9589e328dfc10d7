---
# `make docs` writes __vllm_variables.

# deploy, plan, status, restart, rollback or maintain. The playbooks set __vllm_playbook.
__vllm_intent: "{{ __vllm_playbook | default('deploy') }}"
__vllm_connects: "{{ vllm_host_facts is none or __vllm_intent != 'plan' }}"

__vllm_named_models: >-
  {{ [vllm_model, vllm_speculation] + ([vllm_candidates] | flatten if __vllm_intent == 'plan' else [])
     + __vllm_own_settings | selectattr('model', 'defined') | map(attribute='model')
     + __vllm_own_settings | selectattr('speculation', 'defined') | map(attribute='speculation') }}
__vllm_named_adapters: >-
  {{ ([vllm_adapters] + __vllm_own_settings | selectattr('adapters', 'defined') | map(attribute='adapters'))
     | select('mapping') | map('dict2items') | flatten | map(attribute='value') }}
__vllm_own_settings: "{{ (vllm_services or {}).values() | select('mapping') }}"

# Under --limit, a few of the hosts left out tell which revision the fleet serves.
__vllm_left_out: >-
  {{ query('ansible.builtin.inventory_hostnames', vllm_hosts | default('vllm')) | reject('in', ansible_play_hosts_all) }}
__vllm_left_out_alike: >-
  {{ __vllm_left_out | map('extract', hostvars) | selectattr('vllm_model', 'defined')
     | selectattr('vllm_model', 'eq', vllm_model) | map(attribute='inventory_hostname') }}

# In a play with serial, the hosts of later batches have not been planned yet.
__vllm_hosts_so_far: "{{ ansible_play_hosts_all | reject('in', ansible_play_hosts | difference(ansible_play_batch)) }}"

# Which hosts were unreachable, for each task that connects to them before they are planned.
__vllm_contacts:
  - "{{ lookup('cpuserve.llm._results', '__vllm_observed', hosts=ansible_play_hosts_all, keys=['unreachable']) }}"
  - "{{ lookup('cpuserve.llm._results', '__vllm_survey', hosts=ansible_play_hosts_all, keys=['unreachable']) }}"

__vllm_fleet_gateways: "{{ groups['vllm_gateway'] | default([]) }}"
__vllm_gateway_intents: "{{ lookup('cpuserve.llm._results', '__vllm_gateway_intent', hosts=__vllm_fleet_gateways) }}"

# What must be counted before this host's batch, and rerouted after it.
__vllm_watch: "{{ __vllm_fleet.watches[__vllm_fleet.batch_of[inventory_hostname]] }}"

# The tasks that bring a host to its plan.
__vllm_converging: "{{ 'maintain_machine.yml' if __vllm_plan.maintains is defined and not ansible_check_mode else 'converge.yml' }}"

__vllm_maintenance:
  maintain_tasks: "{{ vllm_maintain_tasks }}"
  maintain_reboot: "{{ vllm_maintain_reboot }}"
  reboot_timeout: "{{ vllm_reboot_timeout }}"
# What is due on each machine that could be looked at.
__vllm_looks: >-
  {{ lookup('cpuserve.llm._results', '__vllm_due', hosts=ansible_play_hosts_all, keys=['reasons', 'is_deployed', 'turn'])
     | dict2items | selectattr('value') }}

__vllm_variables:
  # `make docs` writes from here to the closing comment. See tests/lab/declarations.py.
  model: "{{ vllm_model }}"
  model_revision: "{{ vllm_model_revision }}"
  state: "{{ vllm_state }}"
  probes: "{{ vllm_probes }}"
  speculation: "{{ vllm_speculation }}"
  adapters: "{{ vllm_adapters }}"
  engine: "{{ vllm_engine }}"
  workload: "{{ vllm_workload }}"
  caching_mode: "{{ vllm_caching_mode }}"
  goal: "{{ vllm_goal }}"
  concurrency: "{{ vllm_concurrency }}"
  kv_cache_space: "{{ vllm_kv_cache_space }}"
  disk_cache_size: "{{ vllm_disk_cache_size }}"
  disk_cache_dir: "{{ vllm_disk_cache_dir }}"
  latency_targets: "{{ vllm_latency_targets }}"
  demand: "{{ vllm_demand }}"
  traffic_share: "{{ vllm_traffic_share }}"
  cores: "{{ vllm_cores }}"
  replicas: "{{ vllm_replicas }}"
  extra_args: "{{ vllm_extra_args }}"
  extra_env: "{{ vllm_extra_env }}"
  max_model_len: "{{ vllm_max_model_len }}"
  block_size: "{{ vllm_block_size }}"
  dtype: "{{ vllm_dtype }}"
  weight_format: "{{ vllm_weight_format }}"
  kv_cache_dtype: "{{ vllm_kv_cache_dtype }}"
  prefix_caching: "{{ vllm_prefix_caching }}"
  enforce_eager: "{{ vllm_enforce_eager }}"
  tensor_parallel_size: "{{ vllm_tensor_parallel_size }}"
  tool_parser: "{{ vllm_tool_parser }}"
  reasoning_parser: "{{ vllm_reasoning_parser }}"
  served_names: "{{ vllm_served_names }}"
  custom_workloads: "{{ vllm_custom_workloads }}"
  reserved_memory: "{{ vllm_reserved_memory }}"
  reserved_cores: "{{ vllm_reserved_cores }}"
  host_price: "{{ vllm_host_price }}"
  models_dir: "{{ vllm_models_dir }}"
  before_restart: "{{ vllm_before_restart }}"
  after_restart: "{{ vllm_after_restart }}"
  unit_overrides: "{{ vllm_unit_overrides }}"
  bind_address: "{{ vllm_bind_address }}"
  port: "{{ vllm_port }}"
  api_keys: "{{ vllm_api_keys }}"
  cors_origins: "{{ vllm_cors_origins }}"
  allow_no_keys: "{{ vllm_allow_no_keys }}"
  restore_keys: "{{ vllm_restore_keys }}"
  allow_plain_http: "{{ vllm_allow_plain_http }}"
  tls_certificate: "{{ vllm_tls_certificate }}"
  tls_key: "{{ vllm_tls_key }}"
  overflow: "{{ vllm_overflow }}"
  queue_length: "{{ vllm_queue_length }}"
  queue_timeout: "{{ vllm_queue_timeout }}"
  max_request_size: "{{ vllm_max_request_size }}"
  gateway_memory: "{{ vllm_gateway_memory }}"
  allow_downtime: "{{ vllm_allow_downtime }}"
  open_firewall: "{{ vllm_open_firewall }}"
  metrics_bind_address: "{{ vllm_metrics_bind_address }}"
  metrics_port: "{{ vllm_metrics_port }}"
  gateway_extra_config: "{{ vllm_gateway_extra_config }}"
  version: "{{ vllm_version }}"
  install_source: "{{ vllm_install_source }}"
  image: "{{ vllm_image }}"
  registry_username: "{{ vllm_registry_username }}"
  registry_password: "{{ vllm_registry_password }}"
  release_url: "{{ vllm_release_url }}"
  release_sha256: "{{ vllm_release_sha256 }}"
  torch_index_url: "{{ vllm_torch_index_url }}"
  pip_packages: "{{ vllm_pip_packages }}"
  extra_packages: "{{ vllm_extra_packages }}"
  existing_path: "{{ vllm_existing_path }}"
  bundle: "{{ vllm_bundle }}"
  hf_token: "{{ vllm_hf_token }}"
  download_env: "{{ vllm_download_env }}"
  services: "{{ vllm_services }}"
  candidates: "{{ vllm_candidates }}"
  workloads_file: "{{ vllm_workloads_file }}"
  tuning_file: "{{ vllm_tuning_file }}"
  drain_timeout: "{{ vllm_drain_timeout }}"
  start_timeout: "{{ vllm_start_timeout }}"
  max_unavailable: "{{ vllm_max_unavailable }}"
  rollback_to: "{{ vllm_rollback_to }}"
  allow_embedding_change: "{{ vllm_allow_embedding_change }}"
  allow_regression: "{{ vllm_allow_regression }}"
  advertise_address: "{{ vllm_advertise_address }}"
  benchmark_mode: "{{ vllm_benchmark_mode }}"
  benchmark_concurrency: "{{ vllm_benchmark_concurrency }}"
  tune_minutes: "{{ vllm_tune_minutes }}"
  tune_fp8_cache: "{{ vllm_tune_fp8_cache }}"
  # End of what `make docs` writes.
