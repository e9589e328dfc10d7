---
- name: Rank the candidates
  ansible.builtin.include_tasks:
    file: candidates.yml
    apply:
      tags: [vllm_plan]
  when: vllm_candidates | default([], true) | length > 0
  tags: [vllm_plan]

- name: Plan
  ansible.builtin.import_tasks: plan_fleet.yml
  when: not (vllm_candidates and not vllm_model and not vllm_services)
  tags: [vllm_plan]
