---
- name: Write the variables for a launch command
  cpuserve.llm._migrate:
    source: "{{ vllm_migrate_from }}"
    service: "{{ vllm_migrate_service }}"
    folder: "{{ vllm_report_dir }}"
