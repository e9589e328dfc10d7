---
- name: Observe
  ansible.builtin.import_tasks: observe.yml

- name: Rank the candidates for the host
  cpuserve.llm._candidates:
    variables: "{{ __vllm_variables }}"
    facts: "{{ ansible_facts['cpuserve_host'] if __vllm_connects else vllm_host_facts }}"
    survey: "{{ __vllm_survey }}"
  register: __vllm_ranked

- name: Show the ranking # noqa: run-once[task]
  cpuserve.llm._candidates_report:
    results: "{{ lookup('cpuserve.llm._results', '__vllm_ranked', hosts=ansible_play_hosts, keys=['ranking']) }}"
    folder: "{{ vllm_report_dir }}"
  run_once: true
