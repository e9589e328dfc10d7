---
# Before the survey, which then reports what this has found.
- name: Verify the models' checksums
  cpuserve.llm._verify_models:
  when: vllm_verify_models | bool and __vllm_intent in ['deploy', 'status'] and not ansible_check_mode

- name: Observe
  ansible.builtin.import_tasks: observe.yml

- name: Ask hosts outside the limit which revisions they serve # noqa: run-once[task]
  cpuserve.llm._survey:
  loop: "{{ ((__vllm_left_out_alike + __vllm_left_out) | unique)[:3] if ansible_limit is defined else [] }}"
  delegate_to: "{{ item }}"
  run_once: true
  ignore_unreachable: true
  # Without this, run_once makes an unreachable host fatal all the same.
  ignore_errors: true
  failed_when: false
  register: __vllm_peers
  when: __vllm_connects and __vllm_intent in ['deploy', 'plan'] and vllm_state == 'present'

- name: Ask the fleet gateways what they route to # noqa: run-once[task]
  cpuserve.llm._serving:
  loop: "{{ __vllm_fleet_gateways if __vllm_connects and __vllm_intent != 'status' else [] }}"
  delegate_to: "{{ item }}"
  run_once: true
  ignore_unreachable: true
  # Without this, run_once makes an unreachable host fatal all the same.
  ignore_errors: true
  failed_when: false
  register: __vllm_fronts

- name: Find the revisions that the fleet serves, and its latest change # noqa: run-once[task]
  cpuserve.llm._fleet_history:
    surveys: >-
      {{ lookup('cpuserve.llm._results', '__vllm_survey', hosts=ansible_play_hosts,
                keys=['record', 'records', 'links', 'last_change', 'history', 'revoked', 'checksums']) }}
    peers: "{{ __vllm_peers.results | default([]) }}"
    fronts: "{{ __vllm_fronts.results | default([]) }}"
    intents: "{{ __vllm_gateway_intents }}"
    for_rollback: "{{ __vllm_intent == 'rollback' }}"
  run_once: true
  register: __vllm_history

- name: Decide what the host should run
  ansible.builtin.import_tasks: compute_plan.yml
