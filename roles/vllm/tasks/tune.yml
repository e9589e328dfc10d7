---
- name: Observe
  ansible.builtin.import_tasks: observe.yml

- name: Tune
  block:
    - name: Choose one host of each kind
      cpuserve.llm._tune:
        only_choose: true
        variables: "{{ __vllm_variables }}"
        facts: "{{ ansible_facts['cpuserve_host'] }}"
        survey: "{{ __vllm_survey }}"
        folder: "{{ vllm_report_dir }}"
      # In order, so that the first of each kind is chosen.
      throttle: 1
      register: __vllm_measurement

    - name: Tune those
      ansible.builtin.import_tasks: measure_in_turn.yml
      vars:
        __vllm_measuring: tune_host.yml
  always:
    - name: Keep the results that there are # noqa: run-once[task]
      cpuserve.llm._tune_report:
        results: >-
          {{ lookup('cpuserve.llm._results', '__vllm_tune', hosts=ansible_play_hosts_all,
                    keys=['runs', 'path', 'in_use']) }}
        folder: "{{ vllm_report_dir }}"
      run_once: true
