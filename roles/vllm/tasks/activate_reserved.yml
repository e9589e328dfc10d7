---
# Before ansible-core 2.19, nothing can be imported into a file that a host's variables have chosen.
- name: Reserve the batch, and count what is healthy
  ansible.builtin.include_tasks: guard.yml

- name: Activate
  ansible.builtin.include_tasks: activate_now.yml

- name: Release
  ansible.builtin.include_tasks: release.yml
