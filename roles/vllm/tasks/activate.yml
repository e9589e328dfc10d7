---
# The deploy playbook rolls with serial. A role cannot set that, so here the hosts wait for each other's batches.
- name: Activate the hosts in batches
  any_errors_fatal: true
  tags: [vllm_activate]
  block:
    - name: Plan, if no earlier task has
      ansible.builtin.include_tasks: plan_fleet.yml
      when: __vllm_fleet is undefined

    - name: Take each batch in turn
      ansible.builtin.include_tasks: activate_batch.yml
      loop: "{{ __vllm_fleet.batches | map('select', 'in', ansible_play_batch) | map('list') | select }}"
      loop_control:
        loop_var: __vllm_batch
