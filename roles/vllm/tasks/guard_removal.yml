---
- name: Count what would be left
  ansible.builtin.import_tasks: guard.yml
  vars:
    __vllm_watch:
      leaving: "{{ dict(ansible_play_hosts_all | product([{'names': none, 'returns_with': [], 'former_name': none}])) }}"
      gateways: "{{ [] if vllm_allow_downtime | bool else __vllm_fleet_gateways }}"
      dismissed: {}
      witnesses: {}
      reroute: {}
