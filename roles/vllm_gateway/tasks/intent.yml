---
- name: Tell the hosts' plans that this run sets the fleet gateway up
  ansible.builtin.set_fact:
    __vllm_gateway_intent:
      ca: "{{ vllm_gateway_ca }}"
      hosts: "{{ vllm_gateway_hosts }}"
      removed_hosts: "{{ [vllm_gateway_removed_hosts] | flatten }}"
  tags: [always]
