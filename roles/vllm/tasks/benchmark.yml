---
- name: Observe
  ansible.builtin.import_tasks: observe.yml

- name: Measure the services
  cpuserve.llm._benchmark:
    variables: "{{ __vllm_variables }}"
    facts: "{{ ansible_facts['cpuserve_host'] }}"
    survey: "{{ __vllm_survey }}"
  # A capacity record drains a replica, so hosts take turns.
  throttle: "{{ 1 if vllm_benchmark_mode == 'capacity' else 0 }}"
  register: __vllm_benchmark

- name: Show the results # noqa: run-once[task]
  cpuserve.llm._benchmark_report:
    results: >-
      {{ lookup('cpuserve.llm._results', '__vllm_benchmark', hosts=ansible_play_hosts_all,
                keys=['services', 'capacities', 'calibrations', 'targets']) }}
    folder: "{{ vllm_report_dir }}"
  run_once: true
