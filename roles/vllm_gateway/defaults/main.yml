---
# A fleet gateway also reads vllm_api_keys, vllm_cors_origins, vllm_gateway_extra_config, vllm_gateway_memory and
# vllm_allow_downtime, and the vllm role's TLS, overflow, metrics and firewall variables.
vllm_gateway_hosts: "{{ vllm_hosts | default('vllm') }}"
vllm_gateway_bind_address: "{{ vllm_bind_address | default('127.0.0.1') }}"
vllm_gateway_port: "{{ vllm_port | default(8000) }}"
vllm_gateway_metrics_port: "{{ vllm_metrics_port | default(none) }}"
vllm_gateway_removed_hosts: []
vllm_gateway_ca: null
vllm_gateway_state: present
