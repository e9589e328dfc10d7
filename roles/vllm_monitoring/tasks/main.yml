---
- name: Read what is deployed
  cpuserve.llm._survey:
  register: __vllm_monitoring_found

- name: Write the targets, the rules and the dashboard # noqa: run-once[task]
  cpuserve.llm._monitoring:
    folder: "{{ vllm_monitoring_dir }}"
  delegate_to: "{{ vllm_monitoring_host }}"
  become: "{{ vllm_monitoring_host != 'localhost' }}"
  run_once: true
