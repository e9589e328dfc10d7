---
- name: Set up the fleet gateway
  when: vllm_gateway_state == 'present'
  block:
    - name: Check the settings
      ansible.builtin.import_tasks: plan.yml

    - name: Install HAProxy
      ansible.builtin.include_tasks: packages.yml
      vars:
        __vllm_gateway_packages: "{{ __vllm_gateway_found.missing_gateway_packages }}"
        __vllm_gateway_survey: "{{ __vllm_gateway_found }}"

    - name: Route to the hosts
      cpuserve.llm._gateway:
        name: fleet-gateway
        variables: "{{ __vllm_gateway_variables }}"
        survey: "{{ __vllm_gateway_found }}"
        hosts: "{{ vllm_gateway_hosts }}"
      register: __vllm_gateway_fleet

    - name: Prove each host from here, and then the fleet gateway
      ansible.builtin.import_tasks: prove.yml
      vars:
        __vllm_gateway_proofs: "{{ __vllm_gateway_fleet.host_proofs + __vllm_gateway_fleet.proofs }}"

- name: Remove the fleet gateway
  ansible.builtin.include_tasks: remove.yml
  when: vllm_gateway_state == 'absent'
