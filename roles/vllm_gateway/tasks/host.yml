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
  cpuserve.llm.probe:
    url: "{{ item.url }}"
    model: "{{ item.model }}"
    api: "{{ item.api }}"
    health_path: "{{ item.health_path }}"
    api_key: "{{ __vllm_gateway_key }}"
    timeout: "{{ __vllm_gateway_health_timeout }}"
    answer_timeout: "{{ __vllm_gateway_answer_timeout }}"
    validate_certs: false # its own listener, which the certificate does not name
  loop: "{{ [] if ansible_check_mode else __vllm_gateway_host.proofs }}"
  loop_control:
    label: "{{ item.model }}"
  register: __vllm_gateway_host_proof
