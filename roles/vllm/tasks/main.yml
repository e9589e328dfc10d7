---
- name: Plan
  ansible.builtin.import_tasks: plan.yml

- name: Change keys
  ansible.builtin.import_tasks: keys.yml

- name: Stage
  ansible.builtin.import_tasks: stage.yml

- name: Activate
  ansible.builtin.import_tasks: activate.yml
