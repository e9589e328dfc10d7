---
- name: Read the fleet gateway
  cpuserve.llm._gateway_status:
    variables: "{{ __vllm_gateway_variables }}"
    hosts: "{{ vllm_gateway_hosts }}"
    is_absent: "{{ vllm_gateway_state == 'absent' }}"
  register: __vllm_gateway_status
