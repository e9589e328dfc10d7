---
- name: Ask firewalld about the ports
  ansible.builtin.command: firewall-cmd {{ item.0 }} --query-port={{ item.1 }}/tcp
  loop: "{{ ['', '--permanent'] | product(__vllm_gateway_ports_to_open) | map('list') }}"
  register: __vllm_gateway_firewall
  changed_when: false
  failed_when: __vllm_gateway_firewall.rc not in [0, 1]
  check_mode: false

- name: Open the ports, now and after a reboot
  ansible.builtin.command: firewall-cmd {{ item.0 }} --add-port={{ item.1 }}/tcp
  loop: "{{ __vllm_gateway_firewall.results | selectattr('rc', 'eq', 1) | map(attribute='item') }}"
  changed_when: true
