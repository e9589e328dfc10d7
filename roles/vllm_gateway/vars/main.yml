---
# `make docs` writes __vllm_gateway_variables.
__vllm_gateway_variables:
  # `make docs` writes from here to the closing comment. See tests/lab/declarations.py.
  bind_address: "{{ vllm_gateway_bind_address }}"
  port: "{{ vllm_gateway_port }}"
  api_keys: "{{ vllm_api_keys | default(none) }}"
  cors_origins: "{{ vllm_cors_origins | default(none) }}"
  allow_no_keys: "{{ vllm_allow_no_keys | default(none) }}"
  restore_keys: "{{ vllm_restore_keys | default(none) }}"
  allow_plain_http: "{{ vllm_allow_plain_http | default(none) }}"
  tls_certificate: "{{ vllm_tls_certificate | default(none) }}"
  tls_key: "{{ vllm_tls_key | default(none) }}"
  overflow: "{{ vllm_overflow | default(none) }}"
  queue_length: "{{ vllm_queue_length | default(none) }}"
  queue_timeout: "{{ vllm_queue_timeout | default(none) }}"
  max_request_size: "{{ vllm_max_request_size | default(none) }}"
  gateway_memory: "{{ vllm_gateway_memory | default(none) }}"
  allow_downtime: "{{ vllm_allow_downtime | default(none) }}"
  open_firewall: "{{ vllm_open_firewall | default(none) }}"
  metrics_bind_address: "{{ vllm_metrics_bind_address | default(none) }}"
  metrics_port: "{{ vllm_gateway_metrics_port }}"
  gateway_extra_config: "{{ vllm_gateway_extra_config | default(none) }}"
  ca: "{{ vllm_gateway_ca }}"
  removed_hosts: "{{ vllm_gateway_removed_hosts }}"
  floating_address: "{{ vllm_gateway_floating_address }}"
  peer_port: "{{ vllm_gateway_peer_port }}"
  # End of what `make docs` writes.

# What this run has done to each host. A fleet gateway keeps its routes to the hosts that the run did not reach.
__vllm_gateway_considered: "{{ __vllm_gateway_only | default(groups['all']) }}"
__vllm_gateway_fleet_progress:
  plans: >-
    {{ lookup('cpuserve.llm._results', '__vllm_plan', hosts=__vllm_gateway_considered, keys=['outcome', 'distrusted_by']) }}
  done: "{{ lookup('cpuserve.llm._results', '__vllm_done', hosts=__vllm_gateway_considered) }}"
  contacts: "{{ lookup('cpuserve.llm._results', '__vllm_observed', hosts=groups['all'], keys=['unreachable']) }}"
  checked: >-
    {{ lookup('cpuserve.llm._results', '__vllm_gateway_checked', hosts=groups['vllm_gateway'] | default([]), keys=['peer']) }}

__vllm_gateway_answer_timeout: "{{ vllm_start_timeout | default(1800) }}"

__vllm_gateway_selinux_module: "{{ lookup('ansible.builtin.file', 'selinux/cpuserve.cil', rstrip=false) }}"
__vllm_gateway_needrestart_rule: "{{ lookup('ansible.builtin.file', 'needrestart/cpuserve.conf', rstrip=false) }}"
