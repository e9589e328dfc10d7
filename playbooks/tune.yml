---
- name: Find the fastest settings for each kind of host
  hosts: "{{ lookup('cpuserve.llm._hosts', vllm_hosts | default('vllm')) }}"
  strategy: linear
  gather_facts: false
  become: true
  tasks:
    - name: Tune
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: tune
