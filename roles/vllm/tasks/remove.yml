---
- name: Drain and remove the services
  cpuserve.llm._removal:
    models: "{{ vllm_remove_models }}"
    models_dir: "{{ vllm_models_dir }}"
    drain_timeout: "{{ vllm_drain_timeout }}"
  register: __vllm_removal

- name: Remove the users
  ansible.builtin.user:
    name: "{{ item }}"
    state: absent
  loop: "{{ ['cpuserve'] + ([] if __vllm_removal.gateway_left else ['cpuserve-gateway']) }}"

- name: Tell the fleet gateways that this host is gone
  ansible.builtin.set_fact:
    __vllm_done:
      removed: true
