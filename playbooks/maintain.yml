---
- name: Find what is due on every machine
  hosts: "{{ lookup('cpuserve.llm._hosts', vllm_hosts | default('vllm')) }}{{ ':vllm_gateway' if 'vllm_gateway' in groups else '' }}"
  strategy: linear
  gather_facts: false
  become: true
  tags: [always]
  tasks:
    - name: Look
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: maintain_look

- name: Read what runs on every host
  hosts: "{{ vllm_hosts | default('vllm') }}"
  strategy: linear
  gather_facts: false
  become: true
  # The activation would otherwise plan a deployment.
  tags: [always]
  vars:
    __vllm_playbook: maintain
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: plan

- name: Maintain the hosts, in batches
  ansible.builtin.import_playbook: _activate.yml

- name: Maintain the fleet gateways, and the hosts where nothing is deployed
  hosts: "{{ hostvars['localhost'].__vllm_other_machines | default('!all', true) }}"
  strategy: linear
  gather_facts: false
  become: true
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Maintain
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: maintain_other

- name: Finish
  ansible.builtin.import_playbook: _finish.yml

- name: Close the maintenance
  hosts: "{{ vllm_hosts | default('vllm') }}{{ ':vllm_gateway' if 'vllm_gateway' in groups else '' }}"
  strategy: linear
  gather_facts: false
  become: true
  tasks:
    - name: Close
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: maintain_close
