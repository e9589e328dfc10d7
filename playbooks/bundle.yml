---
# The hosts are never contacted: they only lend their variables.
- name: Gather everything that air-gapped hosts need
  hosts: "{{ lookup('cpuserve.llm._hosts', vllm_hosts | default('vllm')) }}"
  strategy: linear
  gather_facts: false
  become: false
  tasks:
    - name: Bundle
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: bundle
