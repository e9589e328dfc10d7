---
- name: Plan
  ansible.builtin.import_tasks: plan_fleet.yml
  tags: [vllm_plan]
