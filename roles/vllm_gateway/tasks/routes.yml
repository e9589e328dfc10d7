---
# Updates the routes of the gateway __vllm_gateway_from, and leaves its address, keys and certificates alone.
- name: Read the routes of {{ __vllm_gateway_from }}
  cpuserve.llm._survey:
  delegate_to: "{{ __vllm_gateway_from }}"
  register: __vllm_gateway_found
  tags: [vllm_gateway]

- name: Bring a deployed gateway up to date
  when: __vllm_gateway_found.gateways['fleet-gateway'] is not none
  tags: [vllm_gateway]
  block:
    - name: Update the routes of {{ __vllm_gateway_from }}
      cpuserve.llm._gateway:
        name: fleet-gateway
        survey: "{{ __vllm_gateway_found }}"
        fleet: "{{ __vllm_gateway_fleet_progress }}"
      delegate_to: "{{ __vllm_gateway_from }}"
      register: __vllm_gateway_routes

    - name: Prove the hosts from {{ __vllm_gateway_from }}
      ansible.builtin.include_tasks:
        file: prove.yml
        apply:
          tags: [vllm_gateway]
      vars:
        __vllm_gateway_proofs: "{{ __vllm_gateway_routes.host_proofs }}"
