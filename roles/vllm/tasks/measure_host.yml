---
# Runs the file __vllm_measuring on one host, of which __vllm_measurement says what it takes out and for how long.
- name: Find the hosts that serve the same
  cpuserve.llm._watch:
    leaving: "{{ {inventory_hostname: __vllm_measurement.interrupts} }}"
    returns: true
    gateways: "{{ __vllm_fleet_gateways }}"
    fleet: "{{ vllm_hosts | default('vllm') }}"
  register: __vllm_unscheduled

- name: Count what would be left
  ansible.builtin.include_tasks: guard.yml
  vars:
    __vllm_watch: "{{ __vllm_unscheduled.watch }}"
    __vllm_measured_seconds: "{{ __vllm_measurement.seconds }}"
  when: __vllm_measurement.interrupts | length > 0 and not (vllm_allow_downtime | bool or ansible_check_mode)

- name: Measure
  ansible.builtin.include_tasks: "{{ __vllm_measuring }}"

- name: Release
  ansible.builtin.import_tasks: release.yml
