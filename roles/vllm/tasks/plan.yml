---
- name: Read the hardware
  cpuserve.llm.host_facts:
  register: __vllm_observed
  when: __vllm_connects

- name: Read what is installed and free
  cpuserve.llm._survey:
    models: "{{ __vllm_named_models }}"
    existing_path: "{{ vllm_existing_path }}"
    history: "{{ __vllm_intent == 'rollback' }}"
  register: __vllm_survey
  when: __vllm_connects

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

- name: Show the fleet's plan # noqa: run-once[task]
  cpuserve.llm._report:
    folder: "{{ vllm_report_dir if __vllm_intent == 'plan' else none }}"
  run_once: true
  register: __vllm_fleet

- name: Publish the outcome to AWX # noqa: run-once[task]
  ansible.builtin.set_stats:
    data:
      vllm_plan: "{{ __vllm_fleet.summary }}"
    aggregate: false
  run_once: true

- name: Refuse a host that cannot run this
  ansible.builtin.fail:
    msg: "{{ inventory_hostname }}: {{ __vllm_plan.refusal.text }}"
  when: __vllm_plan.refusal is defined

- name: Stop the other hosts before any change
  ansible.builtin.fail:
    msg: Nothing was changed, because of {{ __vllm_fleet.blocking | join(', ') }}. Put that right, or use --limit.
  when: __vllm_fleet.blocking | length > 0 and __vllm_intent != 'plan'
