---
- name: Get answers, on the gateway's machine
  cpuserve.llm.probe:
    url: "{{ item.url }}"
    model: "{{ item.model }}"
    api: "{{ item.api }}"
    health_path: "{{ item.health_path }}"
    ca_path: "{{ item.ca_path | default(omit) }}"
    server_name: "{{ item.server_name | default(omit) }}"
    validate_certs: "{{ item.validate_certs | default(omit) }}"
    api_key: "{{ __vllm_gateway_key }}"
    timeout: "{{ __vllm_gateway_health_timeout }}"
    answer_timeout: "{{ __vllm_gateway_answer_timeout }}"
  delegate_to: "{{ __vllm_gateway_from | default(inventory_hostname) }}"
  loop: "{{ [] if ansible_check_mode else __vllm_gateway_proofs }}"
  loop_control:
    label: "{{ item.model }} at {{ item.host | default('the gateway') }}"
  register: __vllm_gateway_answers
