---
- name: Note the fleet gateways
  ansible.builtin.import_playbook: _intent.yml

- name: Plan vLLM, changing nothing
  hosts: "{{ lookup('cpuserve.llm._hosts', vllm_hosts | default('vllm')) }}"
  strategy: linear
  gather_facts: false
  become: false
  vars:
    __vllm_playbook: plan
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: plan

- name: Check the fleet gateways against those plans
  hosts: "{{ 'vllm_gateway' if 'vllm_gateway' in groups else '!all' }}"
  strategy: linear
  gather_facts: false
  become: false
  tasks:
    # A plan for hosts that are only described connects to nothing.
    - name: Check
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm_gateway
        tasks_from: plan
      when: lookup('cpuserve.llm._results', '__vllm_observed', hosts=groups['all'], keys=['unreachable']) | length > 0
