---
- name: List what the hosts and fleet gateways run, changing nothing
  # By their names, since an exclusion in the pattern would apply to the gateways too.
  hosts: >-
    {{ query('ansible.builtin.inventory_hostnames', lookup('cpuserve.llm._hosts', vllm_hosts | default('vllm')))
       + groups.get('vllm_gateway', []) or '!all' }}
  strategy: linear
  gather_facts: false
  become: true
  tasks:
    - name: Audit
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: audit
