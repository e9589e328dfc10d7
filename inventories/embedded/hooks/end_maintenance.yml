---
- name: Let the monitoring agent alert again
  ansible.builtin.file:
    path: /var/lib/maintenance/vllm
    state: absent
