---
# A site's own playbook, with the collection's roles among its other work.
- name: Set up the model servers
  hosts: vllm
  become: true
  gather_facts: false
  pre_tasks:
    - name: Make the folder that the site's monitoring agent watches
      ansible.builtin.file:
        path: /var/lib/maintenance
        state: directory
        mode: "0755"
  roles:
    - cpuserve.llm.vllm

- name: Set up one address for all of them
  hosts: vllm_gateway
  become: true
  gather_facts: false
  roles:
    - cpuserve.llm.vllm_gateway
