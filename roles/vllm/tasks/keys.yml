---
# Ahead of staging and of every restart, which can take hours while a revoked key still works.
- name: Change the keys first
  tags: [vllm_activate]
  block:
    - name: Plan, if no earlier task has
      ansible.builtin.include_tasks: plan_fleet.yml
      when: __vllm_fleet is undefined

    # Unless they have changed, this does not contact the host.
    - name: Bring the keys of the host's gateway up to date
      cpuserve.llm._gateway:
        name: gateway
        step: credentials
        planned: "{{ __vllm_plan }}"
        variables: "{{ __vllm_variables }}"
        survey: "{{ __vllm_survey }}"
      when: __vllm_plan.config | default(none) is not none
