---
# Runs before a gateway leaves, with __vllm_gateway_handing_over set, and again afterwards without.
- name: Find out whether this gateway holds the floating address
  cpuserve.llm._serving:
  register: __vllm_gateway_leaving
  when: __vllm_gateway_handing_over
  tags: [vllm_gateway]

- name: Note the gateways that may get it
  ansible.builtin.set_fact:
    __vllm_gateway_heirs: >-
      {{ __vllm_gateway_leaving.fleet.state.peers | dict2items
         | selectattr('value.floating', 'eq', __vllm_gateway_leaving.fleet.state.floating.address)
         | map(attribute='key') | intersect(groups['all'])
         if __vllm_gateway_leaving.fleet.holds_floating_address else [] }}
  when: __vllm_gateway_handing_over
  tags: [vllm_gateway]

- name: Begin or end their passing on of this gateway's connections
  cpuserve.llm._handover:
    holder: "{{ __vllm_gateway_leaving.fleet.state.peer.address if __vllm_gateway_handing_over else omit }}"
    drain_timeout: "{{ vllm_drain_timeout | default(300) }}"
  loop: "{{ __vllm_gateway_heirs }}"
  delegate_to: "{{ item }}"
  ignore_unreachable: true
  # Or Ansible would end the play all the same, and with exit status 0.
  any_errors_fatal: false
  tags: [vllm_gateway]
