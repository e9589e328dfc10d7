---
- name: Drain, restart and prove each replica that differs from the plan
  cpuserve.llm._rollout:
    planned: "{{ __vllm_plan }}"
    cover: "{{ __vllm_fleet.covers[inventory_hostname] }}"
    only_repair: false
    drain_timeout: "{{ vllm_drain_timeout }}"
    start_timeout: "{{ vllm_start_timeout }}"

- name: Set up the host's gateway
  ansible.builtin.include_role:
    name: cpuserve.llm.vllm_gateway
    tasks_from: host

- name: Set up the watchdog and the metrics exporter
  cpuserve.llm._helpers:
    watchdog: "{{ vllm_watchdog | bool }}"
    exporter: "{{ __vllm_plan.listener.metrics_port is not none }}"
    found: "{{ __vllm_survey.helpers }}"
