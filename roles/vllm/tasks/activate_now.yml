---
- name: Bring the host to its planned state
  ansible.builtin.include_tasks: >-
    {{ 'remove.yml' if __vllm_plan.absent is defined
       else 'converge_with_hooks.yml' if __vllm_plan.hooks is defined else __vllm_converging }}
  when: __vllm_plan.absent is defined or __vllm_plan.config | default(none) is not none

- name: Tell the fleet gateways that this host is done
  ansible.builtin.set_fact:
    __vllm_done:
      removed: "{{ __vllm_plan.absent is defined }}"

- name: Update the routes that this batch has outdated # noqa: run-once[task]
  ansible.builtin.include_role:
    name: cpuserve.llm.vllm_gateway
    tasks_from: routes
  vars:
    __vllm_gateway_only: "{{ __vllm_watch.reroute[__vllm_gateway_from] }}"
  loop: "{{ [] if ansible_check_mode else __vllm_watch.reroute | list }}"
  loop_control:
    loop_var: __vllm_gateway_from
  run_once: true
