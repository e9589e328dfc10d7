---
- name: Reserve the batch, and count what is healthy
  ansible.builtin.import_tasks: guard.yml

- name: Activate
  ansible.builtin.import_tasks: activate_now.yml

- name: Release
  ansible.builtin.import_tasks: release.yml
