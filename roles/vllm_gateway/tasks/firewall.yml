---
- name: Ask firewalld about the port
  ansible.builtin.command: firewall-cmd {{ item }} --query-port={{ __vllm_gateway_port_to_open }}/tcp
  loop: ["", --permanent]
  register: __vllm_gateway_firewall
  changed_when: false
  failed_when: __vllm_gateway_firewall.rc not in [0, 1]
  check_mode: false

- name: Open the port, now and after a reboot
  ansible.builtin.command: firewall-cmd {{ item }} --add-port={{ __vllm_gateway_port_to_open }}/tcp
  loop: "{{ __vllm_gateway_firewall.results | selectattr('rc', 'eq', 1) | map(attribute='item') }}"
  changed_when: true
