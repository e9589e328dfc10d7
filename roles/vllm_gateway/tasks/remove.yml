---
- name: Begin the hand-over, in case it holds the floating address
  ansible.builtin.include_tasks: hand_over.yml
  vars:
    __vllm_gateway_handing_over: true
  when: not (ansible_check_mode or vllm_allow_downtime | default(false) | bool)
  tags: [vllm_gateway]

- name: Remove the fleet gateway's service and files
  cpuserve.llm._removal:
    fleet: true
    drain_timeout: "{{ 0 if vllm_allow_downtime | default(false) | bool else vllm_drain_timeout | default(300) }}"
  register: __vllm_gateway_removal
  tags: [vllm_gateway]

- name: End the hand-over
  ansible.builtin.include_tasks: hand_over.yml
  vars:
    __vllm_gateway_handing_over: false
  when: __vllm_gateway_heirs | default([]) | length > 0
  tags: [vllm_gateway]

- name: Remove the gateway's user
  ansible.builtin.user:
    name: cpuserve-gateway
    state: absent
  when: not __vllm_gateway_removal.gateway_left
  tags: [vllm_gateway]
