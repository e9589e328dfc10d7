---
- name: Measure the deployed services
  hosts: "{{ lookup('cpuserve.llm._hosts', vllm_hosts | default('vllm')) }}"
  strategy: linear
  gather_facts: false
  become: true
  tasks:
    - name: Benchmark
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: benchmark
