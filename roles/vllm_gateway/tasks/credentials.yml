---
- name: Check the settings, if no earlier task has
  ansible.builtin.include_tasks: plan.yml
  when: __vllm_gateway_found is undefined
  tags: [vllm_gateway]

- name: Give a deployed gateway its new keys and authority
  cpuserve.llm._gateway:
    name: fleet-gateway
    step: credentials
    variables: "{{ __vllm_gateway_variables }}"
    survey: "{{ __vllm_gateway_found }}"
    hosts: "{{ vllm_gateway_hosts }}"
    fleet: "{{ __vllm_gateway_fleet_progress }}"
  when: vllm_gateway_state == 'present' and __vllm_gateway_found.unreachable is undefined
  tags: [vllm_gateway]
