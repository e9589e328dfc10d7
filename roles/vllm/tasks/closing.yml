---
- name: Show the result # noqa: run-once[task]
  cpuserve.llm._closing_report:
    hosts: "{{ ansible_play_hosts_all }}"
    plans: "{{ lookup('cpuserve.llm._results', '__vllm_plan', hosts=ansible_play_hosts_all) }}"
    contacts: "{{ __vllm_contacts }}"
    gateways:
      - "{{ lookup('cpuserve.llm._results', '__vllm_gateway_fleet', hosts=__vllm_fleet_gateways, keys=['examples']) }}"
      - "{{ lookup('cpuserve.llm._results', '__vllm_gateway_host', hosts=ansible_play_hosts, keys=['examples']) }}"
    answers: >-
      {{ lookup('cpuserve.llm._results', '__vllm_gateway_answers', hosts=__vllm_fleet_gateways + ansible_play_hosts,
                keys=['results']) }}
  vars:
    __vllm_fleet_gateways: "{{ groups['vllm_gateway'] | default([]) }}"
  run_once: true
