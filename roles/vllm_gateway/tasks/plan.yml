---
- name: Read what the gateway has
  cpuserve.llm._survey:
  register: __vllm_gateway_found
  # The playbooks go on without it, and say so at their end.
  ignore_unreachable: "{{ __vllm_gateway_intent is defined }}"
  # Or Ansible would end the play all the same, and with exit status 0.
  any_errors_fatal: false
  when: vllm_gateway_state == 'present'
  tags: [vllm_gateway]

- name: Check the gateway against its hosts
  cpuserve.llm._gateway:
    name: fleet-gateway
    variables: "{{ __vllm_gateway_variables }}"
    survey: "{{ __vllm_gateway_found }}"
    hosts: "{{ vllm_gateway_hosts }}"
    fleet: "{{ __vllm_gateway_fleet_progress }}"
    step: check
  register: __vllm_gateway_checked
  when: vllm_gateway_state == 'present' and __vllm_gateway_found.unreachable is undefined
  tags: [vllm_gateway]
