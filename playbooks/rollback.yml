---
- name: Find the configuration to go back to
  hosts: "{{ lookup('cpuserve.llm._hosts', vllm_hosts | default('vllm')) }}"
  strategy: linear
  gather_facts: false
  become: true
  # The activation would otherwise plan a deployment.
  tags: [always]
  vars:
    __vllm_playbook: rollback
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: plan

- name: Fetch what has been pruned since
  hosts: "{{ vllm_hosts | default('vllm') }}"
  strategy: linear
  gather_facts: false
  become: true
  any_errors_fatal: true
  tags: [always]
  tasks:
    - name: Stage
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: stage

- name: Activate, in batches
  ansible.builtin.import_playbook: _activate.yml

- name: Finish
  ansible.builtin.import_playbook: _finish.yml
