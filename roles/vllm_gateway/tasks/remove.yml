---
- name: Remove the fleet gateway's service and files
  cpuserve.llm._removal:
    fleet: true
    drain_timeout: "{{ 0 if vllm_allow_downtime | default(false) | bool else vllm_drain_timeout | default(300) }}"
  register: __vllm_gateway_removal
  tags: [vllm_gateway]

- name: Remove the gateway's user
  ansible.builtin.user:
    name: cpuserve-gateway
    state: absent
  when: not __vllm_gateway_removal.gateway_left
  tags: [vllm_gateway]
