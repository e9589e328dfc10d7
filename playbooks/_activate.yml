---
# A play's hosts and batches are read before it has a host of its own, so the order waits on localhost.
- name: Order the hosts
  hosts: "{{ vllm_hosts | default('vllm') }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Note the order of the rollout # noqa: run-once[task]
      ansible.builtin.set_fact:
        __vllm_order: "{{ __vllm_fleet.order }}"
        __vllm_batch_sizes: "{{ __vllm_fleet.batch_sizes }}"
      delegate_to: localhost
      delegate_facts: true
      run_once: true

- name: Activate
  hosts: "{{ hostvars['localhost'].__vllm_order | default(vllm_hosts | default('vllm'), true) }}"
  serial: "{{ hostvars['localhost'].__vllm_batch_sizes | default(1, true) }}"
  strategy: linear
  gather_facts: false
  become: true
  any_errors_fatal: true
  tasks:
    - name: Activate
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: activate
