---
- name: Plan, if no earlier task has
  ansible.builtin.include_tasks: plan_fleet.yml
  when: __vllm_fleet is undefined

# Two hosts can each be all that is left of a model, so that neither could go first.
- name: Bring back the replicas that the rollout cannot do without
  cpuserve.llm._rollout:
    planned: "{{ __vllm_plan }}"
    cover: "{{ __vllm_fleet.covers[inventory_hostname] }}"
    only_repair: true
    drain_timeout: "{{ vllm_drain_timeout }}"
    start_timeout: "{{ vllm_start_timeout }}"
  any_errors_fatal: true
  when: inventory_hostname in __vllm_fleet.repair_first
