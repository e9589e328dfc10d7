---
- name: Note the fleet gateways that are part of this run
  hosts: "{{ 'vllm_gateway' if 'vllm_gateway' in groups else '!all' }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Note
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm_gateway
        tasks_from: intent
