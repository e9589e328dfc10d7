---
- name: Observe
  ansible.builtin.import_tasks: observe.yml

- name: Measure without taking anything out
  ansible.builtin.import_tasks: benchmark_host.yml
  when: vllm_benchmark_mode != 'capacity'

- name: Record the capacity of a drained replica
  when: vllm_benchmark_mode == 'capacity'
  block:
    - name: Choose one host of each kind
      cpuserve.llm._benchmark:
        only_choose: true
        variables: "{{ __vllm_variables }}"
        facts: "{{ ansible_facts['cpuserve_host'] }}"
        survey: "{{ __vllm_survey }}"
      # In order, so that the first of each kind is chosen.
      throttle: 1
      register: __vllm_measurement

    - name: Measure those
      ansible.builtin.import_tasks: measure_in_turn.yml
      vars:
        __vllm_measuring: benchmark_host.yml

- name: Show the results # noqa: run-once[task]
  cpuserve.llm._benchmark_report:
    results: >-
      {{ lookup('cpuserve.llm._results', '__vllm_benchmark', hosts=ansible_play_hosts_all,
                keys=['services', 'capacities', 'calibrations', 'targets']) }}
    folder: "{{ vllm_report_dir }}"
  run_once: true
