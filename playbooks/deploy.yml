---
- name: Note the fleet gateways
  ansible.builtin.import_playbook: _intent.yml

- name: Plan every host
  hosts: "{{ lookup('cpuserve.llm._hosts', vllm_hosts | default('vllm')) }}"
  strategy: linear
  gather_facts: false
  become: true
  vars:
    __vllm_playbook: deploy
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: plan

- name: Check the fleet gateways, and change their keys first
  hosts: "{{ 'vllm_gateway' if 'vllm_gateway' in groups else '!all' }}"
  strategy: linear
  gather_facts: false
  become: true
  any_errors_fatal: true
  tasks:
    - name: Check
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm_gateway
        tasks_from: plan

    - name: Change keys
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm_gateway
        tasks_from: credentials

- name: Install and download beside the running services
  hosts: "{{ vllm_hosts | default('vllm') }}"
  strategy: linear
  gather_facts: false
  become: true
  any_errors_fatal: true
  tasks:
    - name: Change keys
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: keys

    - name: Stage
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: stage

- name: Activate, in batches
  ansible.builtin.import_playbook: _activate.yml

- name: Set up the fleet gateways
  hosts: "{{ 'vllm_gateway' if 'vllm_gateway' in groups else '!all' }}"
  strategy: linear
  gather_facts: false
  become: true
  serial: 1
  any_errors_fatal: true
  roles:
    - cpuserve.llm.vllm_gateway

- name: Finish
  ansible.builtin.import_playbook: _finish.yml
  vars:
    __vllm_gateways_are_set_up: true

- name: Judge the fleet gateways
  hosts: "{{ 'vllm_gateway' if 'vllm_gateway' in groups else '!all' }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Fail a fleet gateway that was left out
      ansible.builtin.fail:
        msg: >-
          The rest is done, but the fleet gateway {{ inventory_hostname }} is unreachable.
          It keeps its earlier keys and routes. Deploy it before it takes clients again.
      when: __vllm_gateway_found.unreachable is defined
