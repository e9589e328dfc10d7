---
# Written by `make docs`. meta/argument_specs.yml describes each of these.
vllm_gateway_hosts: "{{ vllm_hosts | default('vllm') }}"
vllm_gateway_removed_hosts: []
vllm_gateway_bind_address: "{{ vllm_bind_address | default('127.0.0.1') }}"
vllm_gateway_port: "{{ vllm_port | default(8000) }}"
vllm_gateway_metrics_port: "{{ vllm_metrics_port | default(none) }}"
vllm_gateway_floating_address: null
vllm_gateway_peer_port: 10443
vllm_gateway_ca: null
vllm_gateway_state: present
