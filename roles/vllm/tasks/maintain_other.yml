---
- name: Maintain the machine under a reservation
  when: not ansible_check_mode
  vars:
    __vllm_watch:
      leaving: "{{ {inventory_hostname: {'names': [], 'returns_with': [], 'former_name': none}} }}"
      gateways: []
      witnesses: {}
  block:
    - name: Reserve it
      ansible.builtin.include_tasks: guard.yml

    - name: Maintain it
      ansible.builtin.include_tasks: maintain_machine.yml

    - name: Release it
      ansible.builtin.include_tasks: release.yml
