---
__vllm_gateway_variables:
  bind_address: "{{ vllm_gateway_bind_address }}"
  port: "{{ vllm_gateway_port }}"
  metrics_port: "{{ vllm_gateway_metrics_port }}"
  metrics_bind_address: "{{ vllm_metrics_bind_address | default(none) }}"
  ca: "{{ vllm_gateway_ca }}"
  api_keys: "{{ vllm_api_keys | default(none) }}"
  allow_no_keys: "{{ vllm_allow_no_keys | default(none) }}"
  tls_certificate: "{{ vllm_tls_certificate | default(none) }}"
  tls_key: "{{ vllm_tls_key | default(none) }}"
  overflow: "{{ vllm_overflow | default(none) }}"
  queue_length: "{{ vllm_queue_length | default(none) }}"
  queue_timeout: "{{ vllm_queue_timeout | default(none) }}"
  max_request_size: "{{ vllm_max_request_size | default(none) }}"
  open_firewall: "{{ vllm_open_firewall | default(none) }}"

# Without the last filter, ansible-core before 2.19 would turn a key such as [1,2] into a list.
__vllm_gateway_key: "{{ (vllm_api_keys | default({}, true)).values() | map('trim') | first | default('') | string }}"
# The engines have been proven by now, so a longer silence is a closed port or a wrong address.
__vllm_gateway_health_timeout: 30
__vllm_gateway_answer_timeout: "{{ vllm_start_timeout | default(1800) }}"

__vllm_gateway_selinux_module: "{{ lookup('ansible.builtin.file', 'selinux/cpuserve.cil', rstrip=false) }}"
__vllm_gateway_needrestart_rule: "{{ lookup('ansible.builtin.file', 'needrestart/cpuserve.conf', rstrip=false) }}"
