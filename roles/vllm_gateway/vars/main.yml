---
__vllm_gateway_variables:
  bind_address: "{{ vllm_gateway_bind_address }}"
  port: "{{ vllm_gateway_port }}"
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

__vllm_gateway_key: "{{ (vllm_api_keys | default({}, true)).values() | map('trim') | first | default(none) }}"
__vllm_gateway_timeout: "{{ vllm_start_timeout | default(1800) }}"
