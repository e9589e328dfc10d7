---
- name: Remove vLLM
  hosts: "{{ lookup('cpuserve.llm._hosts', vllm_hosts | default('vllm')) }}"
  strategy: linear
  gather_facts: false
  become: true
  tasks:
    - name: Guard
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: guard_removal

    - name: Remove
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: remove

    - name: Release
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: release

- name: Remove the fleet gateways that have no host left
  hosts: "{{ 'vllm_gateway' if 'vllm_gateway' in groups else '!all' }}"
  strategy: linear
  gather_facts: false
  become: true
  tasks:
    - name: Remove
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm_gateway
        tasks_from: remove_if_idle

- name: Finish
  ansible.builtin.import_playbook: _finish.yml
