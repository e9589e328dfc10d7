---
- name: Read what runs on every host
  hosts: "{{ lookup('cpuserve.llm._hosts', vllm_hosts | default('vllm')) }}"
  strategy: linear
  gather_facts: false
  become: true
  # The activation would otherwise plan a deployment.
  tags: [always]
  vars:
    __vllm_playbook: restart
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: plan

- name: Activate, in batches
  ansible.builtin.import_playbook: _activate.yml

- name: Finish
  ansible.builtin.import_playbook: _finish.yml
