---
- name: Plan each host
  ansible.builtin.import_tasks: plan_host.yml

- name: Show the fleet's plan # noqa: run-once[task]
  cpuserve.llm._report:
    folder: "{{ vllm_report_dir if __vllm_intent == 'plan' else none }}"
  run_once: true
  register: __vllm_fleet

- name: Publish the outcome to AWX # noqa: run-once[task]
  ansible.builtin.set_stats:
    data:
      vllm_plan: "{{ __vllm_fleet.summary }}"
    aggregate: false
  run_once: true

- name: Refuse a host that cannot run this
  ansible.builtin.fail:
    msg: "{{ inventory_hostname }}: {{ __vllm_plan.refusal.text }}"
  when: __vllm_plan.refusal is defined

- name: Stop the other hosts before any change
  ansible.builtin.fail:
    msg: Nothing was changed, because of {{ __vllm_fleet.blocking | join(', ') }}. Put that right, or use --limit.
  when: __vllm_fleet.blocking | length > 0 and __vllm_intent != 'plan'
