---
- name: Keep the monitoring folder current
  hosts: "{{ vllm_hosts | default('vllm') }}{{ ':vllm_gateway' if 'vllm_gateway' in groups else '' }}"
  strategy: linear
  gather_facts: false
  become: true
  tags: [vllm_monitoring]
  tasks:
    - name: Monitoring
      ansible.builtin.include_role:
        name: cpuserve.llm.vllm_monitoring
      when: vllm_monitoring_dir | default(none) is not none and __vllm_gateway_found.unreachable is undefined

- name: Finish
  hosts: "{{ vllm_hosts | default('vllm') }}"
  strategy: linear
  gather_facts: false
  become: true
  tags: [vllm_activate]
  tasks:
    # No play can reach a host outside --limit, but a delegated task can.
    - name: Update the routes of the fleet gateways that this run has not set up # noqa: run-once[task]
      ansible.builtin.include_role:
        name: cpuserve.llm.vllm_gateway
        tasks_from: routes
      loop: >-
        {{ groups['vllm_gateway'] | default([])
           | reject('in', lookup('cpuserve.llm._results', '__vllm_gateway_intent', hosts=groups['vllm_gateway'] | default([]))
                          if __vllm_gateways_are_set_up is defined else []) }}
      run_once: true
      loop_control:
        loop_var: __vllm_gateway_from

    - name: Show the result
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: report

    - name: Fail if a fleet gateway was left out # noqa: run-once[task]
      ansible.builtin.fail:
        msg: >-
          The hosts are done, but the fleet gateway {{ __vllm_gateways_missed | join(', ') }} could not be read.
          It keeps its earlier keys and routes. Deploy it before it takes clients again.
      run_once: true
      when: __vllm_gateways_missed is defined
