---
- name: Check the settings
  ansible.builtin.import_tasks: plan.yml

- name: Set the gateway up
  when: __vllm_gateway_found.unreachable is undefined
  block:
    - name: Install HAProxy and keepalived
      ansible.builtin.import_tasks: packages.yml
      vars:
        __vllm_gateway_packages: >-
          {{ __vllm_gateway_found.missing_gateway_packages
             + (__vllm_gateway_found.missing_floating_packages if vllm_gateway_floating_address else []) }}
        __vllm_gateway_survey: "{{ __vllm_gateway_found }}"

    - name: Route to the hosts, and get an answer through the gateway
      cpuserve.llm._gateway:
        name: fleet-gateway
        variables: "{{ __vllm_gateway_variables }}"
        survey: "{{ __vllm_gateway_found }}"
        hosts: "{{ vllm_gateway_hosts }}"
        fleet: "{{ __vllm_gateway_fleet_progress }}"
        answer_timeout: "{{ __vllm_gateway_answer_timeout }}"
        folder: "{{ vllm_report_dir | default('vllm-report') }}"
      # Also in a site's own play, which may have no serial.
      throttle: 1
      register: __vllm_gateway_fleet
