---
# The vllm role enters here, with its plan and variables.
- name: Route to the replicas
  cpuserve.llm._gateway:
    name: gateway
    planned: "{{ __vllm_plan }}"
    variables: "{{ __vllm_variables }}"
  register: __vllm_gateway_host

- name: Open the firewall
  ansible.builtin.include_tasks: firewall.yml
  vars:
    __vllm_gateway_ports_to_open: "{{ __vllm_gateway_host.firewall_ports }}"
  when: __vllm_gateway_host.firewall_ports | length > 0 and __vllm_survey.firewalld

- name: Get an answer through the host's gateway
  ansible.builtin.import_tasks: prove.yml
  vars:
    __vllm_gateway_proofs: "{{ __vllm_gateway_host.proofs }}"
