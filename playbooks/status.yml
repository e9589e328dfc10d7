---
- name: Read the fleet's status, changing nothing
  hosts: "{{ lookup('cpuserve.llm._hosts', vllm_hosts | default('vllm')) }}"
  strategy: linear
  gather_facts: false
  become: true
  vars:
    __vllm_playbook: status
  tasks:
    - name: Status
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: status
