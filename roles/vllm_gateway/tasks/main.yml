---
# The file is chosen by name, so that a run shows no skipped tasks of the other state.
- name: Bring the fleet gateway to its state
  ansible.builtin.include_tasks:
    file: "{{ 'remove.yml' if vllm_gateway_state == 'absent' else 'fleet.yml' }}"
    apply:
      tags: [vllm_gateway]
  tags: [vllm_gateway]
