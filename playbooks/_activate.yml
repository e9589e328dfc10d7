---
- name: Order the hosts
  hosts: "{{ vllm_hosts | default('vllm') }}"
  strategy: linear
  gather_facts: false
  become: true
  tags: [vllm_activate]
  tasks:
    - name: Order
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: order

- name: Activate
  hosts: "{{ hostvars['localhost'].__vllm_order | default(vllm_hosts | default('vllm'), true) }}"
  serial: "{{ hostvars['localhost'].__vllm_batch_sizes | default(1, true) }}"
  strategy: linear
  gather_facts: false
  become: true
  any_errors_fatal: true
  tags: [vllm_activate]
  tasks:
    - name: Activate
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: activate_host
