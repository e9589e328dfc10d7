---
- name: Count what would be left
  when: not vllm_allow_downtime | bool
  block:
    - name: Read what the host serves
      cpuserve.llm._serving:
      register: __vllm_removed

    - name: Find the hosts that serve the same # noqa: run-once[task]
      cpuserve.llm._watch:
        leaving: >-
          {{ dict(ansible_play_hosts_all | product([[]]))
             | combine(dict(ansible_play_hosts | zip(ansible_play_hosts
                            | map('extract', hostvars, ['__vllm_removed', 'own', 'offered']) | map('list')))) }}
        returns: false
        gateways: "{{ __vllm_fleet_gateways }}"
        fleet: "{{ vllm_hosts | default('vllm') }}"
      run_once: true
      register: __vllm_unscheduled

    - name: Count
      ansible.builtin.import_tasks: guard.yml
      vars:
        __vllm_watch: "{{ __vllm_unscheduled.watch }}"
