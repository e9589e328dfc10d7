---
- name: Plan each host, to compare
  ansible.builtin.import_tasks: plan_host.yml

- name: Read the replicas
  cpuserve.llm._status:
    variables: "{{ __vllm_variables }}"
    survey: "{{ __vllm_survey }}"
    planned: "{{ __vllm_plan }}"
  register: __vllm_status

- name: Show the fleet's status # noqa: run-once[task]
  cpuserve.llm._status_report:
    hosts: "{{ ansible_play_hosts_all }}"
    results: >-
      {{ lookup('cpuserve.llm._results', '__vllm_status', hosts=ansible_play_hosts_all,
                keys=['services', 'problems', 'drift', 'usage', 'history']) }}
    warnings: "{{ lookup('cpuserve.llm._results', '__vllm_status', hosts=ansible_play_hosts_all, keys=['soon']) }}"
    gateways: >-
      {{ lookup('cpuserve.llm._results', '__vllm_gateway_status', hosts=__vllm_fleet_gateways, keys=['report', 'soon']) }}
    folder: "{{ vllm_report_dir }}"
  run_once: true
  register: __vllm_fleet_status

- name: Publish the outcome to AWX # noqa: run-once[task]
  ansible.builtin.set_stats:
    data:
      vllm_status: "{{ __vllm_fleet_status.troubles }}"
    aggregate: false
  run_once: true

- name: Fail a host that has a problem, or has drifted
  ansible.builtin.fail:
    msg: "{{ inventory_hostname }}: {{ __vllm_fleet_status.troubles[inventory_hostname] | join(' ') }}"
  when: __vllm_fleet_status.troubles[inventory_hostname] | length > 0
