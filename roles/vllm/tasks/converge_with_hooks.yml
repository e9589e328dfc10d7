---
- name: Restart between the operator's own tasks
  block:
    - name: Run the tasks in vllm_before_restart
      ansible.builtin.include_tasks: "{{ __vllm_plan.hooks.before }}"
      when: __vllm_plan.hooks.before is not none

    - name: Converge
      ansible.builtin.include_tasks: "{{ __vllm_converging }}"
  # A host whose change failed has gone back to its last good one, and no later run would restart it again.
  always:
    - name: Run the tasks in vllm_after_restart
      ansible.builtin.include_tasks: "{{ __vllm_plan.hooks.after }}"
      when: __vllm_plan.hooks.after is not none
