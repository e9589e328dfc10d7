---
- name: Drain, try settings and restore
  cpuserve.llm._tune:
    variables: "{{ __vllm_variables }}"
    facts: "{{ ansible_facts['cpuserve_host'] }}"
    survey: "{{ __vllm_survey }}"
    folder: "{{ vllm_report_dir }}"
  register: __vllm_tune
