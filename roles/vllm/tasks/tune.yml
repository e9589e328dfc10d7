---
- name: Observe
  ansible.builtin.import_tasks: observe.yml

- name: Tune
  block:
    - name: Drain, try settings and restore, on one host of each kind in turn
      cpuserve.llm._tune:
        variables: "{{ __vllm_variables }}"
        facts: "{{ ansible_facts['cpuserve_host'] }}"
        survey: "{{ __vllm_survey }}"
        folder: "{{ vllm_report_dir }}"
      throttle: 1
      register: __vllm_tune
  always:
    - name: Keep the results that there are # noqa: run-once[task]
      cpuserve.llm._tune_report:
        results: >-
          {{ lookup('cpuserve.llm._results', '__vllm_tune', hosts=ansible_play_hosts_all,
                    keys=['runs', 'path', 'in_use']) }}
        folder: "{{ vllm_report_dir }}"
      run_once: true
