---
- name: Measure the services
  cpuserve.llm._benchmark:
    variables: "{{ __vllm_variables }}"
    facts: "{{ ansible_facts['cpuserve_host'] }}"
    survey: "{{ __vllm_survey }}"
  register: __vllm_benchmark
