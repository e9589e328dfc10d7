---
# The vllm role enters here, with its plan and variables.
- name: Route to the replicas
  cpuserve.llm._gateway:
    name: gateway
    planned: "{{ __vllm_plan }}"
    variables: "{{ __vllm_variables }}"
    draining:
      restart: "{{ __vllm_plan.restart }}"
      drain_timeout: "{{ vllm_drain_timeout }}"
  register: __vllm_gateway_host

- name: Get an answer through the host's gateway
  ansible.builtin.import_tasks: prove.yml
  vars:
    __vllm_gateway_proofs: "{{ __vllm_gateway_host.proofs }}"
