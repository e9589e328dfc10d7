---
# Put here whatever must happen before a host restarts, such as taking it out of a load balancer.
- name: Tell the monitoring agent to hold this host's alerts
  ansible.builtin.copy:
    content: "vLLM is restarting on {{ inventory_hostname }}\n"
    dest: /var/lib/maintenance/vllm
    mode: "0644"
