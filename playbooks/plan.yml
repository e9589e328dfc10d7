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
