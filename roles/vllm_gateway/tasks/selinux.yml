---
- name: Read the local SELinux settings
  ansible.builtin.command: semanage export
  register: __vllm_gateway_selinux
  changed_when: false
  check_mode: false

- name: Let HAProxy use the planned ports
  ansible.builtin.command: setsebool -P haproxy_connect_any on
  changed_when: true
  when: "'-1 haproxy_connect_any' not in __vllm_gateway_selinux.stdout"

# RHEL 9 spells /run as /var/run in its policy, and semanage refuses whichever spelling is the alias.
- name: Label the gateways' sockets
  ansible.builtin.command:
    argv:
      - semanage
      - fcontext
      - --add
      - --type=haproxy_var_run_t
      - "{{ '/var' if __vllm_gateway_survey.platform.name == 'rhel-9' else '' }}/run/cpuserve-(fleet-)?gateway(/.*)?"
  changed_when: true
  when: "'/run/cpuserve-' not in __vllm_gateway_selinux.stdout"
