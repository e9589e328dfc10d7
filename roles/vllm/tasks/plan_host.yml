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

- name: Find the revisions that the fleet serves, and its latest change # noqa: run-once[task]
  cpuserve.llm._fleet_history:
    surveys: >-
      {{ lookup('cpuserve.llm._results', '__vllm_survey', hosts=ansible_play_hosts,
                keys=['record', 'records', 'links', 'last_change']) }}
    peers: "{{ __vllm_peers.results | default([]) }}"
    for_rollback: "{{ __vllm_intent == 'rollback' }}"
  run_once: true
  register: __vllm_history

- name: Plan the host
  cpuserve.llm._host_plan:
    intent: "{{ __vllm_intent }}"
    variables: "{{ __vllm_variables }}"
    facts: "{{ ansible_facts['cpuserve_host'] if __vllm_connects else vllm_host_facts }}"
    survey: "{{ __vllm_survey }}"
    history: "{{ __vllm_history }}"
  register: __vllm_plan
