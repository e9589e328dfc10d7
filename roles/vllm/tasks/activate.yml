---
- name: Take everything off the host
  ansible.builtin.include_tasks: remove.yml
  when: __vllm_plan.absent is defined

- name: Bring the services to their planned state
  when: __vllm_plan.config | default(none) is not none
  block:
    - name: Drain, restart and prove each replica that differs from the plan
      cpuserve.llm._rollout:
        planned: "{{ __vllm_plan }}"
        drain_timeout: "{{ vllm_drain_timeout }}"
        start_timeout: "{{ vllm_start_timeout }}"
      register: __vllm_rollout

    - name: Set up the host's gateway
      ansible.builtin.include_role:
        name: cpuserve.llm.vllm_gateway
        tasks_from: host

    - name: Set up the watchdog and the metrics exporter
      cpuserve.llm._helpers:
        watchdog: "{{ vllm_watchdog | bool }}"
        exporter: "{{ __vllm_plan.listener.metrics_port is not none }}"
        found: "{{ __vllm_survey.helpers }}"

- name: Tell the fleet gateways that this host is done
  ansible.builtin.set_fact:
    __vllm_activated:
      done: true
