---
- name: Plan the host
  cpuserve.llm._host_plan:
    intent: "{{ __vllm_intent }}"
    variables: "{{ __vllm_variables }}"
    facts: "{{ ansible_facts['cpuserve_host'] if __vllm_connects else vllm_host_facts }}"
    survey: "{{ __vllm_survey }}"
    history: "{{ __vllm_history }}"
    is_due: "{{ __vllm_due.reasons | default([]) | length > 0 }}"
  register: __vllm_plan
