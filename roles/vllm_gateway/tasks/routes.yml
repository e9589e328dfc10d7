---
# Updates the routes of the gateway __vllm_gateway_from, and leaves its address, keys and certificates alone.
# In the middle of a rollout, __vllm_gateway_only names the hosts whose routes change.
- name: Read the routes of {{ __vllm_gateway_from }} # noqa: run-once[task]
  cpuserve.llm._survey:
  delegate_to: "{{ __vllm_gateway_from }}"
  run_once: true
  # In the middle of a rollout, the next batch would count on these routes.
  ignore_unreachable: "{{ __vllm_gateway_only is undefined }}"
  ignore_errors: "{{ __vllm_gateway_only is undefined }}"
  register: __vllm_gateway_routed
  tags: [vllm_gateway]

- name: Update and prove the routes of {{ __vllm_gateway_from }} # noqa: run-once[task]
  cpuserve.llm._gateway:
    name: fleet-gateway
    step: "{{ 'interim' if __vllm_gateway_only is defined else omit }}"
    survey: "{{ __vllm_gateway_routed }}"
    fleet: "{{ __vllm_gateway_fleet_progress }}"
    keys: "{{ vllm_api_keys | default(none) }}"
    answer_timeout: "{{ __vllm_gateway_answer_timeout }}"
  delegate_to: "{{ __vllm_gateway_from }}"
  run_once: true
  when: __vllm_gateway_routed.gateways['fleet-gateway'] | default(none) is not none
  tags: [vllm_gateway]

- name: Note that the routes could not be read # noqa: run-once[task]
  ansible.builtin.set_fact:
    __vllm_gateways_missed: "{{ __vllm_gateways_missed | default([]) + [__vllm_gateway_from] }}"
  run_once: true
  when: __vllm_gateway_routed.gateways is undefined
  tags: [vllm_gateway]
