---
- name: Observe
  ansible.builtin.import_tasks: observe.yml

- name: Ask hosts outside the limit which revisions they serve # noqa: run-once[task]
  cpuserve.llm._survey:
  loop: "{{ ((__vllm_left_out_alike + __vllm_left_out) | unique)[:3] if ansible_limit is defined else [] }}"
  delegate_to: "{{ item }}"
  run_once: true
  ignore_unreachable: true
  failed_when: false
  register: __vllm_peers
  when: __vllm_connects and __vllm_intent in ['deploy', 'plan'] and vllm_state == 'present'

- name: Plan the host
  cpuserve.llm._host_plan:
    intent: "{{ __vllm_intent }}"
    variables: "{{ __vllm_variables }}"
    facts: "{{ ansible_facts['cpuserve_host'] if __vllm_connects else vllm_host_facts }}"
    survey: "{{ __vllm_survey }}"
    peers: "{{ __vllm_peers.results | default([]) }}"
  register: __vllm_plan
