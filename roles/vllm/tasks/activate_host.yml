---
- name: Bring the host to its planned state
  ansible.builtin.include_tasks: >-
    {{ 'remove.yml' if __vllm_plan.absent is defined
       else 'converge_with_hooks.yml' if __vllm_plan.hooks is defined else 'converge.yml' }}
  when: __vllm_plan.absent is defined or __vllm_plan.config | default(none) is not none

- name: Tell the fleet gateways that this host is done
  ansible.builtin.set_fact:
    __vllm_activated:
      done: true
