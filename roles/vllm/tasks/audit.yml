---
# The report names each host that could not be read, even if that is all of them.
- name: Read and checksum what is installed
  cpuserve.llm._audit:
  register: __vllm_audit
  ignore_unreachable: true
  ignore_errors: true

- name: Write the bills of materials # noqa: run-once[task]
  cpuserve.llm._audit_report:
    hosts: "{{ ansible_play_hosts_all }}"
    results: >-
      {{ lookup('cpuserve.llm._results', '__vllm_audit', hosts=ansible_play_hosts_all, keys=['audit', 'unreachable', 'msg']) }}
    folder: "{{ vllm_report_dir }}"
  run_once: true
  register: __vllm_fleet_audit

- name: Fail a host that differs from its record, or was not read
  ansible.builtin.fail:
    msg: "{{ inventory_hostname }}: {{ __vllm_fleet_audit.troubles[inventory_hostname] | join(' ') }}"
  when: __vllm_fleet_audit.troubles[inventory_hostname] | length > 0
